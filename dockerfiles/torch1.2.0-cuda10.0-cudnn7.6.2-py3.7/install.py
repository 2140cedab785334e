"""Installs a cudamatrix lock, one layer at a time, and checks every file against its hash.

Images and local environments are both made by this file. It imports nothing else of cudamatrix, so
that a recipe's folder builds alone. Any change to it rebuilds every stack.
"""

import argparse
import ast
import base64
import contextlib
import hashlib
import http.client
import json
import os
import re
import shutil
import ssl
import subprocess
import sys
import tempfile
import textwrap
import time
import urllib.error
import urllib.parse
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, Dict, Iterable, List, Optional

Json = Dict[str, Any]

TORCH_INDEX = "https://download.pytorch.org/whl"
TOOLS = {
    "uv": ("0.13.15", "58264a947daa2a6da71cd7d63542c0cb3369e70aec905fa13d936d7c67c93b28"),
    "py-rattler": ("0.25.0", "b642304155f492c7dd3eb772df5e8e97942bff445ab8e343dc7a173e3efbfcf1"),
}
# Docker keeps proxy build arguments out of history and cache keys, and the classic builder has
# no other secret. So mirror settings, which may hold passwords, travel as JSON in these, one
# after the other: with certificates they can be more than one variable may hold.
SETTINGS_CARRIERS = ("FTP_PROXY", "ftp_proxy")
CA_VARIABLES = ("SSL_CERT_FILE", "PIP_CERT", "REQUESTS_CA_BUNDLE", "GIT_SSL_CAINFO")
DRIVER_STUB = "driver-stub"
NO_PIP_SETTINGS = Path(__file__).with_name("no-pip-settings")  # spares each layer the asking
NOT_IN_YOUR_FILES = (
    "The variables in %s are filled in only where your own requirements have that address. "
    "Build with cudamatrix, and name those files with --project or --requirements."
)
TOOLCHAIN_SCRIPT = Path(__file__).with_name("toolchain.py")
FAILURE_STATUS = 3  # for an error that the installer has explained, as against a crash
ATTEMPTS = 3
# What would choose another compiler or CUDA than the stack's, or another's headers and libraries.
_COMPILER_SETTINGS = re.compile(
    r"(CC|CXX|CPP|AR|AS|LD|(C|CXX|CPP|LD)FLAGS|LD(CXX)?SHARED|CPATH|C(PLUS)?_INCLUDE_PATH"
    r"|(LIBRARY|COMPILER)_PATH|GCC_EXEC_PREFIX|_CONDA_PYTHON_SYSCONFIGDATA_NAME"
    r"|CUDA(_HOME|_PATH|CXX|HOSTCXX)|NVCC_(CCBIN|PREPEND_FLAGS))$"
)
_NOT_WORTH_COMPILING = r"/lib/python3[^/]*/(.*/)?(tests?|caffe2|idlelib|lib2to3|pip)/"


class InstallError(Exception):
    pass


def pip_settings() -> Dict[str, str]:
    if NO_PIP_SETTINGS.exists():
        return {}
    command = [sys.executable, "-m", "pip", "config", "list"]
    listing = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL).stdout
    return {
        key: ast.literal_eval(value)
        for section in ("global", "install", ":env:")
        for key, value in re.findall(r"(?m)^%s\.([\w-]+)=(.*)$" % section, listing.decode())
    }


def configured_sources(pip: Dict[str, str]) -> Json:
    """Where packages come from, according to pip's settings and the environment."""
    return {
        "index_url": pip.get("index-url"),
        "extra_index_urls": pip.get("extra-index-url", "").split(),
        "find_links": pip.get("find-links", "").split(),
        "no_index": pip.get("no-index", "").lower() in ("1", "true", "yes", "on"),
        "trusted_hosts": pip.get("trusted-host", "").split(),
        "logins": [],
        "addresses": {},
        "torch_index": (os.environ.get("CUDAMATRIX_TORCH_INDEX") or TORCH_INDEX).rstrip("/"),
        "conda_channel": os.environ.get("CUDAMATRIX_CONDA_CHANNEL") or None,
        "certificates": read_certificates(
            [pip.get("cert"), ssl.get_default_verify_paths().cafile]
            + [os.environ.get(name) for name in ("REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE")],
            os.environ.get("CUDAMATRIX_EXTRA_CA", ""),
        ),
    }


def read_certificates(files: Iterable[Optional[str]], text: str = "") -> List[str]:
    """The certificates in PEM files and text, each as base64. Keys are left behind."""
    text += "".join(Path(f).read_text("latin-1") for f in files if f and os.path.isfile(f))
    bodies = re.findall(r"-BEGIN CERTIFICATE-+([^-]+)-+END", text)
    return sorted({"".join(body.split()) for body in bodies})


def client_environment(sources: Json, scratch: Path) -> Dict[str, str]:
    """An environment in which pip, uv and rattler use `sources` and no other settings."""
    from pip._vendor import certifi

    bundle = scratch / "certificates.pem"
    trusted = set(sources["certificates"] + read_certificates([certifi.where()]))
    bundle.write_text("".join(ssl.DER_cert_to_PEM_cert(base64.b64decode(c)) for c in trusted))
    foreign = r"PIP_|UV_(?!HTTP_)|SSL_CERT_DIR$|VIRTUAL_ENV$|CONDA_PREFIX$|FTP_PROXY$|ftp_proxy$"
    environment = {k: v for k, v in os.environ.items() if not re.match(foreign, k)}
    chosen = {
        CA_VARIABLES: str(bundle),
        ("PIP_INDEX_URL", "UV_DEFAULT_INDEX"): sources["index_url"],
        ("PIP_EXTRA_INDEX_URL", "UV_INDEX"): " ".join(sources["extra_index_urls"]),
        ("PIP_TRUSTED_HOST", "UV_INSECURE_HOST"): " ".join(sources["trusted_hosts"]),
        ("PIP_CONFIG_FILE",): os.devnull,
        # As pip does, but only where it matters: it also hides an index's refusal of a login.
        ("UV_INDEX_STRATEGY",): "unsafe-best-match" if sources["extra_index_urls"] else None,
        ("UV_PYTHON_DOWNLOADS",): "never",
        ("GIT_TERMINAL_PROMPT",): "0",
        ("UV_NO_CONFIG", "UV_NO_WRAP", "NO_COLOR", "PIP_DISABLE_PIP_VERSION_CHECK"): "1",
    }
    environment.update({name: value for names, value in chosen.items() if value for name in names})
    return dict(environment, **login_environment(sources["logins"], scratch))


def login_environment(logins: List[str], scratch: Path) -> Dict[str, str]:
    """Hands git and uv the logins that were taken out of packages' addresses."""
    if not logins:
        return {}
    environment, lines = {"GIT_CONFIG_COUNT": str(len(logins)), "NETRC": str(scratch / "netrc")}, []
    for number, login in enumerate(logins):
        environment["GIT_CONFIG_KEY_%d" % number] = "url.%s/.insteadOf" % login
        environment["GIT_CONFIG_VALUE_%d" % number] = without_login(login) + "/"
        parts = urllib.parse.urlsplit(login)
        user, password = (urllib.parse.unquote(x or "") for x in (parts.username, parts.password))
        lines.append('machine %s login "%s" password "%s"\n' % (parts.hostname, user, password))
    (scratch / "netrc").write_text("".join(lines))
    return environment


def index_options(sources: Json) -> List[str]:
    links = ["--find-links=" + link for link in sources["find_links"]]
    return links + (["--no-index"] if sources["no_index"] else [])


def without_login(url: str) -> str:
    return re.sub(r"//[^/]*@", "//", url)


def fetched(url: str, hashes: List[str], cache: Path, sources: Json) -> Path:
    """The file, in a folder of its own. One with a hash is kept in the cache."""
    new = Path(tempfile.mkdtemp()) / urllib.parse.unquote(url.rpartition("/")[2])
    kept = cache / "archives" / hashes[0] / new.name if hashes else new
    if not kept.exists():
        download(url, new, hashes, sources)
        kept.parent.mkdir(parents=True, exist_ok=True)
        new.replace(kept)
    return kept


def download(url: str, target: Path, hashes: List[str], sources: Json) -> None:
    for attempt in range(1, ATTEMPTS + 1):
        try:
            found = copy_url(url, target, sources)
            break
        except (OSError, http.client.HTTPException) as error:
            refused = isinstance(error, urllib.error.HTTPError) and error.code in (401, 403, 404)
            if refused or attempt == ATTEMPTS:
                raise InstallError("Cannot fetch %s: %s" % (without_login(url), error)) from error
            time.sleep(attempt)
    if not hashes:
        print("The lock has no hash for %s. Its SHA-256 is %s." % (target.name, found))
    elif found not in hashes:
        raise InstallError("Hash mismatch: %s is not the file that was locked." % target.name)


def copy_url(url: str, target: Path, sources: Json) -> str:
    """Save `url`, saying how far it has got, and return its SHA-256."""
    parts = urllib.parse.urlsplit(url)
    request = urllib.request.Request(without_login(url), headers={"User-Agent": "cudamatrix"})
    if parts.username:
        login = urllib.parse.unquote_to_bytes("%s:%s" % (parts.username, parts.password or ""))
        request.add_unredirected_header(
            "Authorization", "Basic " + base64.b64encode(login).decode()
        )
    context = ssl.create_default_context()
    if {parts.hostname, parts.netloc.rpartition("@")[2]} & set(sources["trusted_hosts"]):
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    patience = float(os.environ.get("UV_HTTP_TIMEOUT") or 60)
    sha256, reported = hashlib.sha256(), time.monotonic()
    with urllib.request.urlopen(request, timeout=patience, context=context) as reply:
        size = int(reply.headers.get("Content-Length", 0))
        with target.open("wb") as file:
            for chunk in iter(lambda: reply.read(1 << 20), b""):
                file.write(chunk)
                sha256.update(chunk)
                if time.monotonic() > reported + 2:
                    reported = time.monotonic()
                    progress = (target.name, file.tell() / 1e6, size / 1e6)
                    print("Downloading %s: %d of %d MB" % progress, flush=True)
            if file.tell() < size:
                raise OSError("the download was cut short")
    return sha256.hexdigest()


def install_conda(packages: List[Json], prefix: Path, cache: Path, sources: Json) -> None:
    import asyncio

    import rattler.exceptions

    channel = (sources["conda_channel"] or rattler.Channel("conda-forge").base_url).rstrip("/")

    def fetch(package: Json) -> "rattler.RepoDataRecord":
        # rattler writes each address into the prefix, so it is only ever shown a local file.
        subdir, file_name = package["file"].split("/")
        archive = fetched(channel + "/" + package["file"], [package["sha256"]], cache, sources)
        build = re.sub(r"\.(conda|tar\.bz2)$", "", file_name).rsplit("-", 1)[1]
        record = rattler.PackageRecord(package["name"], package["version"], build, 0, subdir)
        record.sha256 = bytes.fromhex(package["sha256"])
        return rattler.RepoDataRecord(record, file_name, archive.as_uri(), cache.as_uri())

    print("Downloading %d packages from conda-forge" % len(packages), flush=True)
    with ThreadPoolExecutor(6) as pool:
        records = list(pool.map(fetch, packages))
    print("Unpacking %d packages from conda-forge" % len(packages), flush=True)
    records += map(rattler.PrefixRecord.from_path, prefix.glob("conda-meta/*.json"))
    try:
        asyncio.run(rattler.install(records, prefix, cache / "conda", show_progress=False))
    except rattler.exceptions.InstallerError as error:
        raise InstallError("Cannot unpack a conda package: %s" % error) from error

    # MXNet cannot be imported without libcuda. The stub stays off the library path, where it
    # would hide a real driver, until a run on the CPU asks for it.
    stub = prefix / "targets/x86_64-linux/lib/stubs/libcuda.so"
    if stub.exists() and not (prefix / DRIVER_STUB).exists():
        (prefix / DRIVER_STUB).mkdir()
        (prefix / DRIVER_STUB / "libcuda.so.1").symlink_to(stub)


def set_up_toolchain(prefix: Path, *part: str) -> None:
    run([sys.executable, "-I", str(TOOLCHAIN_SCRIPT), str(prefix), *part])


def with_own_compilers(environment: Dict[str, str], prefix: Path) -> Dict[str, str]:
    """`environment` for a stack that has compilers, which the user's settings must not displace."""
    if not (prefix / "compiler").exists():
        return environment
    own = {k: v for k, v in environment.items() if not _COMPILER_SETTINGS.match(k)}
    return dict(own, CUDA_HOME=str(prefix / "cuda")) if (prefix / "cuda").exists() else own


def uv_install(python: str) -> List[str]:
    uv = shutil.which("uv", path=str(Path(__file__).parent / "tools/bin"))
    if not uv:
        from uv import find_uv_bin

        uv = find_uv_bin()
    return [uv, "pip", "install", "--python", python, "--no-deps", "--break-system-packages"]


def has_variables(package: Json) -> bool:
    return "${" in package.get("url", "")


def address_of(package: Json, sources: Json) -> Optional[str]:
    """Looked up, never expanded: a lock must not choose which variable goes to which host."""
    if not has_variables(package):
        return package.get("url")
    found = re.search(r"^git\+[^#]*(@[0-9a-f]{40,64})(#|$)", package["url"])
    commit = found.group(1) if found else ""
    address = sources["addresses"].get(package["url"].replace(commit, ""))
    if not address:
        raise InstallError(NOT_IN_YOUR_FILES % package["url"])
    return re.sub(r"#|$", commit + r"\g<0>", address, count=1)


def python_folder(python: str, name: str) -> Path:
    asking = [python, "-I", "-c", "import sysconfig; print(sysconfig.get_path(%r))" % name]
    return Path(os.fsdecode(subprocess.check_output(asking).rstrip(b"\n")))


def forget_addresses(packages: List[Json], python: str) -> None:
    """uv notes where each package came from, with the values of the variables."""
    names = {package["name"] for package in packages if has_variables(package)}
    if names:
        for note in python_folder(python, "purelib").glob("*.dist-info/direct_url.json"):
            if re.sub(r"[_.]+", "-", note.parent.name.partition("-")[0].lower()) in names:
                note.unlink()


def locked(packages: List[Json], sources: Json) -> List[str]:
    """The arguments that make uv install just these files. A commit is its own hash."""
    pins = (
        pinned(p["name"], p["version"], p.get("sha256", []), address_of(p, sources))
        for p in packages
    )
    is_git = all(package.get("url", "").startswith("git+") for package in packages)
    check = [] if is_git else ["--require-hashes"]
    return index_options(sources) + check + ["-r", requirements_file(pins)]


def install_wheels(packages: List[Json], python: str, cache: Path, sources: Json) -> None:
    command = [*uv_install(python), "--cache-dir", str(cache / "uv")]
    listed = [p for p in packages if "torch_index_file" not in p and not has_variables(p)]
    if listed:
        run(command + locked(listed, sources), cache / "uv")
    private = list(filter(has_variables, packages))
    if private:  # the cache would keep their addresses
        run([*uv_install(python), "--no-cache", *locked(private, sources)])
    for package in packages:
        if "torch_index_file" in package:
            # By file, since a version alone cannot tell torch 1.1.0's CUDA builds apart.
            folder, file_name = package["torch_index_file"].split("/")
            url = "/".join([sources["torch_index"], folder, urllib.parse.quote(file_name)])
            wheel = fetched(url, package.get("sha256", []), cache, sources)
            os.environ["UV_SKIP_WHEEL_FILENAME_CHECK"] = "1"  # some lack +cuXXX in their metadata
            from_file = ["--no-index", "--find-links", str(wheel.parent)]
            run(command + from_file + [package["name"]])


def install_from_source(layer: Json, python: str, cache: Path, sources: Json) -> None:
    """Never cached, since what is built against one torch does not load in another."""

    def build(package: Json, *options: str) -> "subprocess.CompletedProcess[bytes]":
        command = [*uv_install(python), "--no-cache", *options, *locked([package], sources)]
        return subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)

    def why_it_fails(package: Json) -> Optional[str]:
        print("Building %s from source" % package["name"], flush=True)
        # First in the stack itself, where a setup.py finds the NumPy and the torch that it imports.
        first = build(package, "--no-build-isolation")
        if not first.returncode or not build(package).returncode:
            return None
        lines = [line.strip() for line in first.stdout.decode(errors="replace").splitlines()]
        errors = [line for line in lines if re.search(r"(?i)error:|fatal|cannot find", line)]
        # Whole words only, since half a secret would escape masking.
        return textwrap.shorten(" ".join((errors[1:] or lines)[-3:]), 600, break_on_hyphens=False)

    def those_that_fail(packages: List[Json]) -> List[Json]:
        tried = (dict(package, why=why_it_fails(package)) for package in packages)
        return [package for package in tried if package["why"] is not None]

    left = those_that_fail([package for package in layer["pip"] if package.get("is_source")])
    if left and layer.get("build_tools"):
        tools = Path(tempfile.mkdtemp()) / "build-tools"
        install_conda(layer["build_tools"], tools, cache, sources)
        os.environ["PATH"] = os.pathsep.join([str(tools / "bin"), os.environ["PATH"]])
        os.environ.update(CC="gcc", CXX="g++", CPATH=str(tools / "include"))
        # Python's own linker flags assume the system's C library headers.
        os.environ.update(LDSHARED="gcc -pthread -shared", LDCXXSHARED="g++ -pthread -shared")
        left = those_that_fail(left)
    if left:
        raise InstallError(
            "%(name)s does not build from source. Pin a release that has a wheel, or add what it "
            "lacks to `system`. %(why)s" % left[0]
        )


def install_system(names: List[str]) -> None:
    if not shutil.which("apt-get"):
        raise InstallError("`system` needs a base image of Debian or Ubuntu.")
    os.environ["DEBIAN_FRONTEND"] = "noninteractive"
    apt = ["apt-get", "-qq", "-oAcquire::https::CaInfo=" + os.environ["SSL_CERT_FILE"]]
    apt += ["-oAPT::Sandbox::User=root", "-oAPT::Cmd::Pattern-Only=true"]
    run([*apt, "update"])
    run([*apt, "install", "--yes", "--no-install-recommends", "--", *names])
    run([*apt, "clean"])
    shutil.rmtree("/var/lib/apt/lists", ignore_errors=True)


def pinned(name: str, version: str, hashes: List[str], url: Optional[str] = None) -> str:
    requirement = name + " @ " + url if url else name + "===" + version
    return " ".join([requirement] + ["--hash=sha256:" + sha for sha in hashes])


def run(command: List[str], downloads: Optional[Path] = None) -> None:
    process = subprocess.Popen(command)
    while process.returncode is None:
        try:
            process.wait(timeout=3)
        except subprocess.TimeoutExpired:
            # Without a terminal uv shows no progress, but it unpacks here as it downloads.
            with contextlib.suppress(OSError):
                files = downloads.glob(".tmp*/**/*") if downloads else ()
                size = sum(file.lstat().st_size for file in files) // 10**6
                if size:
                    print("Downloading: %d MB unpacked so far" % size, flush=True)
    if process.returncode:
        raise InstallError("%s failed." % Path(command[0]).name)


def requirements_file(pins: Iterable[str]) -> str:
    path = Path(tempfile.mkdtemp()) / "requirements.txt"
    path.write_text("\n".join(pins))
    return str(path)


def compile_bytecode(python: str) -> None:
    """Trials cannot write it, and importing takes twice as long without. uv's needs Python 3.7."""
    stdlib, site = python_folder(python, "stdlib"), python_folder(python, "purelib")
    folders = [stdlib] if stdlib in site.parents else [stdlib, site]
    command = [python, "-I", "-W", "ignore", "-m", "compileall", "-j0", "-qq"]
    # It fails if any file does, and many packages hold files that are not meant for this Python.
    subprocess.call([*command, "-x", _NOT_WORTH_COMPILING, *map(str, folders)])


def install_tools(names: List[str], sources: Json) -> None:
    pins = requirements_file(pinned(name, TOOLS[name][0], [TOOLS[name][1]]) for name in names)
    command = [sys.executable, "-m", "pip", "install", "--no-cache-dir", "--no-deps"]
    command += ["--ignore-requires-python", "--target", str(Path(__file__).parent / "tools")]
    run(command + index_options(sources) + ["--require-hashes", "-r", pins])


def install_layer(layer: Json, prefix: Optional[Path], cache: Path, sources: Json) -> None:
    sys.path.insert(0, str(Path(__file__).parent / "tools"))
    if prefix and layer.get("conda"):
        if sys.version_info[:2] < (3, 8):
            raise InstallError("The base image needs Python 3.8 or newer.")
        install_conda(layer["conda"], prefix, cache, sources)
    if prefix and layer.get("toolchain"):
        install_conda(layer["toolchain"], prefix / layer["name"], cache, sources)
        set_up_toolchain(prefix, "nvcc" if layer["name"] == "nvcc" else "compiler")
        return
    python = str(prefix / "bin/python") if prefix else sys.executable
    if layer.get("apt"):
        install_system(layer["apt"])
    if layer.get("pip"):
        install_wheels([p for p in layer["pip"] if not p.get("is_source")], python, cache, sources)
        install_from_source(layer, python, cache, sources)
        forget_addresses(layer["pip"], python)
    for package in layer.get("pip", ()):
        if package["name"] == "triton" and prefix and (prefix / "compiler").exists():
            set_up_toolchain(prefix, "triton", package["version"])
    if os.path.exists(python):  # a tool such as compute-sanitizer has none
        compile_bytecode(python)


def layer_command(layer: Path, prefix: Path, cache: Path) -> List[str]:
    # -I keeps this file's neighbours, and the user's PYTHONPATH, out of its imports.
    options = ["--prefix=%s" % prefix, "--cache=%s" % cache]
    return [sys.executable, "-I", __file__, "layer", str(layer), *options]


def split(lock: Path, folder: Path) -> None:
    """Write each layer to a file of its own, so that Docker can cache it by its content."""
    folder.mkdir(parents=True, exist_ok=True)
    for layer in json.loads(lock.read_text())["layers"]:
        (folder / (layer["name"] + ".json")).write_text(json.dumps(layer, sort_keys=True))


def given_sources() -> Json:
    first, second = (os.environ.get(name, "") for name in SETTINGS_CARRIERS)
    carried = first if first == second else first + second  # BuildKit makes the two the same
    if carried.startswith("{"):
        given = json.loads(carried)
        sources = configured_sources(given.pop("pip") if "pip" in given else pip_settings())
        given["certificates"] = sources["certificates"] + given.get("certificates", [])
        return dict(sources, **given)
    for name in ("PIP_INDEX_URL", "CUDAMATRIX_TORCH_INDEX", "CUDAMATRIX_CONDA_CHANNEL"):
        if urllib.parse.urlsplit(os.environ.get(name, "")).username:
            raise InstallError(
                "The login in %s would stay in the image's history. Build with "
                "`cudamatrix build`, which keeps it out." % name
            )
    return configured_sources(pip_settings())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("step", choices=["split", "tools", "layer"])
    parser.add_argument("operands", nargs="+")
    parser.add_argument("--prefix", type=Path, help="default: add to the Python that runs this")
    parser.add_argument("--cache", type=Path, help="default: keep no downloads")
    options = parser.parse_args()
    if sys.flags.isolated:  # -I hides rattler and uv, where pip has put them into the user's home
        sys.path.append(str(Path(__file__).parent.parent.parent))
    if options.step == "split":
        split(*map(Path, options.operands))
        return
    if options.step == "tools" and not pip_settings():
        NO_PIP_SETTINGS.touch()
    with tempfile.TemporaryDirectory(dir=options.cache) as scratch:
        sources = given_sources()
        environment = client_environment(sources, Path(scratch))
        if options.prefix and (options.prefix / "compiler").exists():
            environment = with_own_compilers(environment, options.prefix)
            environment["PATH"] = "%s/bin:%s" % (options.prefix, os.environ.get("PATH", os.defpath))
        os.environ.clear()
        os.environ.update(environment, TMPDIR=scratch)
        tempfile.tempdir = scratch
        if options.step == "tools":
            install_tools(options.operands, sources)
        else:
            layer = json.loads(Path(options.operands[0]).read_text())
            install_layer(layer, options.prefix, options.cache or Path(scratch), sources)


if __name__ == "__main__":
    try:
        main()
    except (InstallError, OSError) as problem:
        print("error: %s" % problem, file=sys.stderr)
        sys.exit(FAILURE_STATUS)

# cudamatrix replaces this file only while it has this checksum: 944e490a3886f533
