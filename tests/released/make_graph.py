"""Stores a graph with values and descriptions, with the installed release's own command.

    python tests/released/make_graph.py tests/released/graph-3.tar.xz

Run it once when the graph's format gets a new version, and never again for that archive.
"""

import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

FILES = {
    "triples.csv": "head,relation,tail\nparis,in,france\nlyon,in,france\n",
    "nodes.csv": "id,name,area,founded\nparis,Paris,105.4,\nlyon,Lyon,47.87,43 BCE\n",
    "relations.csv": "id,label,aliases,description\nin,lies in,,The country of a town\narea,area,size,In square km\n",
}
COMMAND = "graph build triples.csv --labels nodes.csv --relation-labels relations.csv --out graph"


def main(archive):
    with tempfile.TemporaryDirectory() as folder:
        for name, text in FILES.items():
            Path(folder, name).write_text(text, encoding="utf-8")
        subprocess.run([sys.executable, "-m", "dkplm", *COMMAND.split()], cwd=folder, check=True)
        with tarfile.open(archive, "x:xz") as tar:
            tar.add(Path(folder, "graph"), "graph", filter=lambda one: None if "linker-cache" in one.name else one)


if __name__ == "__main__":
    main(sys.argv[1])
