"""Unpacking a model.tar.gz from elsewhere."""

import shutil
import tarfile
import zlib
from pathlib import Path, PurePosixPath

from headrace.errors import HeadraceError

MAX_MEMBERS = 1_000_000


def find_archive(location: Path) -> Path | None:
    """The archive that `location` is, or that is all it holds, as with a SageMaker model's prefix."""
    files = [each for each in location.iterdir() if each.name[0] != "."] if location.is_dir() else [location]
    return files[0] if len(files) == 1 and files[0].is_file() and files[0].name.endswith((".tar.gz", ".tgz")) else None


def unpack(archive: Path, folder: Path) -> Path:
    """Only plain files and folders, only inside `folder`, and only what fits on the disk."""
    folder.mkdir(parents=True, exist_ok=True)
    room = shutil.disk_usage(folder).free
    try:
        with tarfile.open(archive, "r|*") as members:
            for number, member in enumerate(members):
                name, room = PurePosixPath(member.name), room - member.size
                if name.is_absolute() or ".." in name.parts or not (member.isfile() or member.isdir()):
                    raise HeadraceError(f"{archive.name} is refused: '{member.name}' is a link or leads outside it.")
                if room < 0 or number > MAX_MEMBERS:
                    raise HeadraceError(f"{archive.name} is refused: it unpacks to more than the disk can hold.")
                if content := members.extractfile(member) if member.isfile() else None:
                    (folder / name).parent.mkdir(parents=True, exist_ok=True)
                    with (folder / name).open("wb") as file:
                        shutil.copyfileobj(content, file)
    except (tarfile.TarError, EOFError, zlib.error) as error:
        raise HeadraceError(f"{archive.name} is damaged: {error}.") from None
    return folder
