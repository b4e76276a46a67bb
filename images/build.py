"""Build the stock images with podman or Docker, each also with a tag that ends in -root.

python images/build.py [--base-image IMAGE] [base] [cpu] [gpu]
"""

import argparse
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from headrace.containers import STOCK_IMAGES, certificate_options, find_engine, image_name

ROOT = Path(__file__).resolve().parent.parent


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--base-image", help="an image with Python 3.11 or 3.12, in place of the public one")
    parser.add_argument("flavors", nargs="*", metavar="FLAVOR")
    arguments = parser.parse_args()
    if unknown := set(arguments.flavors) - set(STOCK_IMAGES):
        parser.error(f"no image is called {', '.join(unknown)}")
    options = [
        *certificate_options(),
        *(["--build-arg", f"BASE_IMAGE={arguments.base_image}"] if arguments.base_image else []),
    ]
    with tempfile.TemporaryDirectory() as context:
        shutil.copytree(ROOT / "images", Path(context, "images"))
        subprocess.run(
            [Path(sys.executable).with_name("uv"), "build", "--quiet", "--out-dir", context, ROOT], check=True
        )
        for flavor in arguments.flavors or STOCK_IMAGES:
            name, build = image_name(flavor), [find_engine(), "build", "--network=host"]
            recipe = ["--file", f"{context}/images/Dockerfile", "--build-arg", f"FLAVOR={flavor}"]
            subprocess.run([*build, *recipe, *options, "--tag", name, context], check=True)
            # SageMaker mounts folders that only root can write.
            Path(context, "Dockerfile").write_text(f"FROM {name}\nUSER 0\n")
            subprocess.run([*build, "--tag", f"{name}-root", context], check=True)


if __name__ == "__main__":
    main()
