import queue
import threading

work, lock = queue.Queue(), threading.Lock()


def produce():
    with lock:
        work.put(1)


with lock:
    threading.Thread(target=produce).start()
    work.get()  # here
