# The one-file build. The CLI starts it three times for a plan and it unpacks itself each time,
# so it is stored uncompressed and carries only what the provider can load.
# tests/binary/test_contents.py fails if the source needs something that is left out here.
import re
import sys
from collections import defaultdict
from pathlib import Path

import botocore.loaders
from PyInstaller.archive.writers import ZlibArchiveWriter
from PyInstaller.building.utils import process_collected_binary
from PyInstaller.depend.bindepend import get_imports

# The last four serve botocore's credential chain.
AWS_SERVICES = "apigateway batch cloudformation ec2 emr-containers signin sso sso-oidc sts"
UNUSED_MODULES = [
    # Tools that share the build's environment, and which some library would use if it found them.
    *("boto3", "grpc_tools", "hatchling", "hypothesis", "moto", "mypy", "psutil", "pytest", "rich", "setuptools"),
    *("aiohttp", "azure.mgmt", "google.api_core", "googleapiclient", "httplib2", "opentelemetry", "tzdata"),
    # Parts of the SDKs that the provider never reaches. Its Kubernetes calls are raw.
    *("grpc.aio", "kubernetes.aio", "kubernetes.client.api", "multidict"),
    *("_bz2", "_lzma", "curses", "doctest", "pydoc_data", "readline", "sqlite3", "tkinter", "unittest", "xmlrpc"),
]
UNUSED_SUBMODULES = ("kubernetes.client.models.", "pydantic.v1.")
UNUSED_FILES = re.compile(
    r"botocore/data/.*/(examples|waiters)-\d|.*\.dist-info/|grpc/|dateutil/zoneinfo/|.*(\.pyi|py\.typed)$"
)
# Every glibc system has these, and the build machine's copies would demand its glibc.
HOST_LIBRARIES = ("libstdc++.so", "libgcc_s.so", "libz.so")
# Unpacked only when one of these modules is imported: see tfplugin/host/unpack_late.py. Module -> group.
LATE = {name: name for name in ("botocore", "certifi", "charset_normalizer", "pydantic_core", "yaml")}
LATE |= {"_hashlib": "openssl", "_ssl": "openssl"}

root = Path(SPECPATH)
own = [path.relative_to(root) for path in sorted((root / "resources").rglob("*")) if path.is_file()]
# The catalog names handlers as text, which the analysis cannot follow.
handlers = [".".join(path.with_suffix("").parts) for path in own if path.suffix == ".py" and path.stem[:2] != "__"]
latest = botocore.loaders.Loader().determine_latest_version
aws_models = tuple(f"botocore/data/{name}/{latest(name, 'service-2')}/" for name in AWS_SERVICES.split())


def is_used(name):
    is_aws_model = name.startswith("botocore/data/") and name.count("/") > 2
    return not UNUSED_FILES.match(name) and (name.startswith(aws_models) or not is_aws_model)


def late_groups(entries):
    """Group -> its entries. On macOS the build rewrites and signs each library, so there all stay with it."""
    groups = {group: [] for group in LATE.values()}
    if sys.platform != "linux":
        return groups
    linked = {name: {library for library, _ in get_imports(source)} for name, source, kind in entries if kind != "DATA"}
    openssl = {name for name in linked if name.startswith(("libssl.so", "libcrypto.so"))}
    users = {Path(name).name.partition(".")[0] for name in linked.keys() - openssl if linked[name] & openssl}
    for entry in entries:
        group = "openssl" if entry[0] in openssl and users <= LATE.keys() else entry[0].partition("/")[0]
        if group in groups and entry[2] != "SYMLINK":
            groups[group].append(entry)
    return groups


def late_modules(groups):
    def content(name, source, kind):
        return Path(source if kind == "DATA" else process_collected_binary(source, name, use_strip=True)).read_bytes()

    texts = {"_late": f"GROUPS = {LATE!r}"}
    for group, entries in groups.items():
        texts[f"_late_{group}"] = f"FILES = { {entry[0]: content(*entry) for entry in entries}!r}"
    for name, text in texts.items():
        path = Path(workpath, f"{name}.py")
        path.write_text(text)
        yield name, str(path), "PYMODULE"


analysis = Analysis(
    [str(root / "resources" / "__main__.py")],
    pathex=[SPECPATH],
    datas=[(str(root / path), str(path.parent)) for path in own if path.suffix not in (".py", ".pyc")],
    hiddenimports=["pkgutil", *handlers],  # grpc's extension imports pkgutil
    excludes=UNUSED_MODULES,
)

files = [entry for entry in analysis.binaries if not entry[0].startswith(HOST_LIBRARIES)]
files += [entry for entry in analysis.datas if is_used(entry[0])]
late = late_groups(files)
ZlibArchiveWriter._COMPRESSION_LEVEL = 0  # of the Python modules, which are read in place

EXE(
    PYZ([entry for entry in analysis.pure if not entry[0].startswith(UNUSED_SUBMODULES)], list(late_modules(late))),
    [("_unpack_late", str(root / "tfplugin" / "host" / "unpack_late.py"), "PYSOURCE")],
    [entry for entry in analysis.scripts if not entry[0].startswith("pyi_rth_")],
    [entry for entry in files if not any(entry in group for group in late.values())],
    name="terraform-provider-muster",
    cdict=defaultdict(bool, PYZ=False),
    strip=True,
    upx=False,
)
