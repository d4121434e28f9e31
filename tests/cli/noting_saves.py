"""The command line, with each saved trace's name and its process's rank noted in the file `saves` beside its folder."""

import os
import sys

from app.cli import main
from decoding import Trace

save = Trace.save


def noted_save(self, path):
    with (path.parent.parent / "saves").open("a") as log:
        log.write(f"{os.environ['RANK']} {path.name}\n")
    save(self, path)


Trace.save = noted_save
sys.exit(main())
