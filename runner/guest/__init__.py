"""Code that runs inside a stack: Python 3.6 or newer, the standard library and the framework only.

It is sent in under another package name, so its imports are relative. `inventory` and `nvml` also
use pynvml, which the host sends in with them.
"""
