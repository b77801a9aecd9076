"""Writes the reference pages: python -m tfplugin.tools.docs MODULE:MANUAL EXAMPLES FOLDER"""

import shutil
import sys
from pathlib import Path

from tfplugin.handlers.provider import resolve
from tfplugin.tools.docs.manual import KINDS, IncompleteManualError
from tfplugin.tools.docs.pages import pages


def main(manual: str, examples: str, folder: str) -> None:
    try:
        current = pages(resolve(manual), Path(examples), Path(folder))
    except IncompleteManualError as error:
        sys.exit(str(error))
    for kind in KINDS:
        shutil.rmtree(Path(folder, kind.folder), ignore_errors=True)
        Path(folder, kind.folder).mkdir(parents=True)
    for name, text in current.items():
        Path(folder, name).write_text(text)


if __name__ == "__main__":
    main(*sys.argv[1:])
