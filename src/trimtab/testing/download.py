"""The program that installs conda packages for `binaries.py`: `download.py PREFIX PACKAGE...`.

It leaves the file `outcome` in the prefix: empty, `no build`, or what went wrong.
"""

import asyncio
import os
import sys
from pathlib import Path


async def install(prefix: Path, packages: list[str]) -> str:
    import rattler
    from rattler.exceptions import SolverError

    downloads = prefix / "downloads"
    try:
        records = await rattler.solve(
            ["conda-forge"],
            packages,
            gateway=rattler.Gateway(cache_dir=downloads / "index"),
            virtual_packages=rattler.VirtualPackage.detect(),
        )
        await rattler.install(records, prefix, cache_dir=downloads / "packages", show_progress=True)
    except SolverError:
        return "no build"
    except Exception as error:
        return str(error).strip().rstrip(".") or type(error).__name__
    return ""


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    (folder / "outcome").write_text(asyncio.run(install(folder, sys.argv[2:])))
    os._exit(0)  # The installer's threads can crash an orderly exit.
