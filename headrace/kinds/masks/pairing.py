"""Pairing images with their masks, in any of three layouts.

An images/ folder may lie beside a masks/ folder, whose files are paired by name. COCO files may outline the objects,
and the masks are then drawn. Or the folders are Pascal VOC's, as the challenge, CVAT and labelme write them.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from itertools import chain
from pathlib import Path
from unicodedata import normalize

import numpy as np

from headrace import events
from headrace.datasets.given_splits import SPLIT_NAMES, SPLIT_OF_INPUT
from headrace.datasets.splits import TRAIN
from headrace.engines.engine import in_threads
from headrace.errors import HeadraceError, count, listing
from headrace.formats.coco import CocoImage, coco_files, object_mask
from headrace.formats.pictures import MAX_PIXELS, SUFFIXES, UnreadableImage, open_image, png_bytes
from headrace.kinds.files.blocks import FileReader, ScratchRange, block_slices, map_blocks
from headrace.kinds.files.labels import FoundFile, find_files
from headrace.kinds.files.listing import FileIndex, FileTree
from headrace.kinds.images.annotations import read_coco_images, splits_of_coco_files
from headrace.kinds.images.manifest import IMAGES
from headrace.kinds.masks.legend import COLOUR
from headrace.storage.paths import AnyPath, writing
from headrace.tasks.segmentation.outcome import BACKGROUND, IGNORED


@dataclass(frozen=True)
class Pair:
    """An image and its mask. Their names are relative to the data folder."""

    image: AnyPath
    mask: AnyPath | ScratchRange
    image_name: Path
    mask_name: Path
    split: int | None


@dataclass(frozen=True)
class Pairing:
    """The pairs that were found, and what their format says about the masks' values."""

    pairs: list[Pair]
    problems: dict[str, str]  # the reason for each file that has no partner
    unlabelled: tuple[int, ...] = ()  # mask values that the format keeps for pixels without a class
    class_names: dict[int | str, str] = field(default_factory=dict)  # by the classes' numbers or colours
    all_values_are_classes: bool = False


def find_pairs(data: FileTree, held_out: Mapping[str, FileTree], labels: AnyPath | None, scratch: AnyPath) -> Pairing:
    """Pair the images of `data`, and of `held_out`, which has the folders of `val_data` and `test_data`.

    `labels` are COCO files, if any. The masks that they describe are drawn into the folder `scratch`.
    """
    if labels:
        return _pair_coco(data, held_out, labels, scratch / "drawn")
    if _voc_root(data):
        return _pair_voc(data, held_out)
    return _pair_folders(data, held_out)


# Folders of images and of masks

_IMAGE_FOLDERS = ("images", "image", "imgs", "img")
_MASK_FOLDERS = ("masks", "mask", "labels", "annotations")
_MASK_WORDS = "masks?|seg|segmentation|labels?|labelids|gt|gtfine|groundtruth|ann|anno|annotations?|trimap"
_WORDS = f"{_MASK_WORDS}|images?|img|rgb|raw|orig|original|input|sat|photo|leftimg8bit"
_AFFIXES = re.compile(rf"^(?:{_WORDS})(?:[-_. ]+|(?=\d))|(?:(?:[-_. ]+|(?<=\d))(?:{_WORDS})|[-_][lm])+$")


def _pair_folders(data: FileTree, held_out: Mapping[str, FileTree]) -> Pairing:
    split_folders = {name: folder for name, folder in data.folders.items() if name.lower() in SPLIT_NAMES}
    has_images = any(name.lower() in _IMAGE_FOLDERS for name in data.folders)
    folders = {"": data} if has_images or not split_folders else split_folders
    pairs: list[Pair] = []
    problems: dict[str, str] = {}
    for prefix, folder in [*folders.items(), *held_out.items()]:
        image_folder, mask_folder = _image_and_mask_folders(folder)
        images = _files_from_parent(image_folder)
        masks = _files_from_parent(mask_folder)
        mask_of, unpaired = _pair_names(list(images), list(masks))
        problems |= {str(Path(prefix, name)): problem for name, problem in unpaired.items()}
        splits = _splits_of(list(mask_of), prefix, bool(held_out))
        if prefix in held_out and any(pair.split == splits[0] for pair in pairs):
            raise HeadraceError(f"give either `{prefix}`, or a folder for that split in `data`.")
        for (image, mask), split in zip(mask_of.items(), splits, strict=True):
            pairs.append(Pair(images[image], masks[mask], prefix / image, prefix / mask, split))
    return Pairing(pairs, problems)


def _image_and_mask_folders(folder: FileTree) -> tuple[FileTree, FileTree]:
    present = {name.lower(): inner for name, inner in folder.folders.items()}
    images = [present[name] for name in _IMAGE_FOLDERS if name in present]
    masks = [present[name] for name in _MASK_FOLDERS if name in present]
    if not images or not masks:
        holds = f"it has {listing(folder.folders)}" if present else "it has no folders"
        raise HeadraceError(
            f"{folder} must hold the folders images/ and masks/, or Pascal VOC's, but {holds}. "
            "For a COCO file, set `labels`."
        )
    return images[0], masks[0]


def _files_from_parent(folder: FileTree) -> dict[Path, AnyPath]:
    """Return a folder's image files, by names that start with the folder's own."""
    return {folder.name / name: file for name, file in IMAGES.in_folder(folder).items()}


def _splits_of(images: list[Path], prefix: str, has_held_out: bool) -> list[int | None]:
    """Return each image's split. It is named by the `prefix`, as in train/images/, or inside, as in images/train/."""
    if prefix:
        return [(SPLIT_NAMES | SPLIT_OF_INPUT)[prefix.lower()]] * len(images)
    named_inside = [SPLIT_NAMES.get(image.parts[1].lower()) for image in images]
    if None not in named_inside and len(set(named_inside)) > 1:
        return named_inside
    return [SPLIT_OF_INPUT[""] if has_held_out else None] * len(images)


def _pair_names(images: list[Path], masks: list[Path]) -> tuple[dict[Path, Path], dict[str, str]]:
    """Return the mask of each image that has one, in the images' order, and why each other file has no partner."""
    mask_of: dict[Path, Path] = {}
    # Exact names first, so that an affix that is part of a real name does no harm.
    for image_key, mask_key in ((_stem, _stem), (_stem, _without_mask_word), (_without_affixes, _without_affixes)):
        taken = set(mask_of.values())
        masks_by_key = _grouped([mask for mask in masks if mask not in taken], mask_key)
        images_by_key = _grouped([image for image in images if image not in mask_of], image_key)
        for key, alike in images_by_key.items():
            if len(alike) == 1 and len(masks_by_key.get(key, ())) == 1:
                mask_of[alike[0]] = masks_by_key[key][0]
    if not mask_of:
        raise HeadraceError(
            "no image has a mask of the same name: "
            f"images are named like {listing((image.name for image in images), 2)}, "
            f"and masks like {listing((mask.name for mask in masks), 2)}."
        )
    taken = set(mask_of.values())
    problems = {str(image): "no single mask has its name" for image in images if image not in mask_of}
    problems |= {str(mask): "no single image has its name" for mask in masks if mask not in taken}
    return {image: mask_of[image] for image in images if image in mask_of}, problems


def _grouped(files: list[Path], key: Callable[[Path], str]) -> dict[tuple[str, ...], list[Path]]:
    """Group files by their folders below images/ or masks/, and by `key`."""
    groups = defaultdict(list)
    for file in files:
        groups[*file.parts[1:-1], key(file)].append(file)
    return groups


def _stem(file: Path) -> str:
    while file.suffix.lower() in SUFFIXES:  # a mask may be named a.jpg.png
        file = file.with_suffix("")
    return normalize("NFC", file.name).casefold()


def _without_mask_word(file: Path) -> str:
    return _stem(Path(re.sub(rf"[-_. ]*(?:{_MASK_WORDS})$", "", _stem(file)) or "_"))


def _without_affixes(file: Path) -> str:
    return _AFFIXES.sub("", _stem(file))


# COCO


def _pair_coco(data: FileTree, held_out: Mapping[str, FileTree], labels: AnyPath, scratch: AnyPath) -> Pairing:
    """Draw a mask, into the folder `scratch`, for each image that the COCO files at `labels` list."""
    sources = coco_files(labels)
    if not sources:
        raise HeadraceError(f"`labels` must be a COCO file, whose name ends in .json, and {labels.name} is none.")
    source_names = listing(sources)
    files = find_files(data, held_out, IMAGES, in_classes=False)
    images = read_coco_images(sources)
    classes = _number_categories(images, source_names)
    image_of_file, problems = _match_coco_images(images, files)
    if not image_of_file:
        raise HeadraceError(f"{data} holds no image that {source_names} names, such as {images[0].name}.")
    unlisted = [file.name for position, file in enumerate(files) if position not in image_of_file]
    if unlisted:
        events.note(
            f"left out {count(len(unlisted), 'image')} that {source_names} does not list: {listing(unlisted, 3)}"
        )

    listed = [(image_of_file[position], files[position]) for position in sorted(image_of_file)]
    to_draw = [(image, file.path) for image, file in listed]
    blocks = [(to_draw[rows], scratch / str(number)) for number, rows in enumerate(block_slices(len(to_draw)))]
    masks = chain.from_iterable(map_blocks(data.engine, partial(_draw_block, classes), blocks, "drawing masks"))
    split_of_source = splits_of_coco_files(sources)
    is_split_by_folders = held_out or len({file.split for _, file in listed}) > 1
    pairs = []
    for (image, file), mask in zip(listed, masks, strict=True):
        if isinstance(mask, str):
            problems[str(file.name)] = mask
        else:
            split = file.split if is_split_by_folders else split_of_source.get(image.source)
            pairs.append(Pair(file.path, mask, file.name, file.name, split))
    class_names: dict[int | str, str] = {number: name for name, number in classes.items()}
    return Pairing(pairs, problems, (IGNORED,), class_names, all_values_are_classes=True)


def _number_categories(images: list[CocoImage], source: str) -> dict[str, int]:
    """Number the categories that some outline has. They go by name, so that files with other ids agree."""
    objects = [named_object for image in images for named_object in image.objects]
    names = {name for name, annotation in objects if annotation.segmentation}
    if not names:
        raise HeadraceError(f"{source} has no outlines or masks{', only boxes' if objects else ''}.")
    boxes = sum(not annotation.segmentation for _, annotation in objects)
    if boxes:
        events.warn(f"{count(boxes, 'object')} in {source} have only a box, whose pixels are taken as unlabelled.")
    ordered = [BACKGROUND, *sorted(names - {BACKGROUND})]
    if len(ordered) >= IGNORED:
        raise HeadraceError(f"{source} has {len(names):,} categories, and the limit is {IGNORED - 2}.")
    return {name: number for number, name in enumerate(ordered)}


def _match_coco_images(images: list[CocoImage], files: list[FoundFile]) -> tuple[dict[int, CocoImage], dict[str, str]]:
    """Return the COCO image of each file that has one, by the file's position, and the names that no file has."""
    index = FileIndex([file.name for file in files])
    image_of_file: dict[int, CocoImage] = {}
    missing = {}
    for image in images:
        matches = index.find(image.name_beside_source) or index.find(image.name)
        if not matches:
            missing[image.name] = "there is no such file"
            continue
        if len(matches) > 1:
            candidates = listing(files[position].name for position in matches)
            raise HeadraceError(f"'{image.name}' in {image.source} could be any of {candidates}.")
        first = image_of_file.setdefault(matches[0], image)
        if first is not image:
            raise HeadraceError(f"{files[matches[0]].name} is listed twice, in {first.source} and {image.source}.")
    return image_of_file, missing


def _draw_block(
    classes: dict[str, int], reader: FileReader, block: tuple[list[tuple[CocoImage, AnyPath]], AnyPath]
) -> list[ScratchRange | str]:
    """Draw a block's masks into its scratch file. Return where each lies there, or why there is none."""

    def png_or_problem(image_and_file: tuple[CocoImage, AnyPath]) -> bytes | str:
        try:
            return png_bytes(_draw(*image_and_file, classes, reader))
        except UnreadableImage as error:
            return str(error)

    images, scratch = block
    masks: list[ScratchRange | str] = []
    with writing(scratch) as scratch_file:
        for png in in_threads(png_or_problem, images, reader.threads):
            if isinstance(png, str):
                masks.append(png)
            else:
                start = scratch_file.tell()
                masks.append(ScratchRange(scratch, start, scratch_file.write(png)))
    return masks


def _draw(image: CocoImage, file: AnyPath, classes: dict[str, int], reader: FileReader) -> np.ndarray:
    """Draw one image's mask. Smaller objects lie on top of larger ones, and every outline on top of a bare box."""
    width, height = image.size
    if not width or not height:
        with open_image(reader.fetch(file)) as opened:
            width, height = opened.size
    if not 0 < width * height <= MAX_PIXELS or width < 0:
        raise UnreadableImage(f"the COCO file gives it the size {width}×{height}")
    objects = []
    for name, annotation in image.objects:
        # Only the positions of its pixels are kept, since an image may have hundreds of objects.
        pixels = np.flatnonzero(object_mask(annotation, width, height))
        objects.append((classes[name] if annotation.segmentation else IGNORED, pixels))
    mask = np.zeros(height * width, np.uint8)
    for value, pixels in sorted(objects, key=lambda drawn: (drawn[0] != IGNORED, -len(drawn[1]))):
        mask[pixels] = value
    return mask.reshape(height, width)


# Pascal VOC

_VOC_IMAGE_FOLDER = "JPEGImages"
_VOC_MASK_FOLDERS = ("SegmentationClassPNG", "SegmentationClass")
_VOC_UNLABELLED = (255, COLOUR | 0xE0E0C0)


def _pair_voc(data: FileTree, held_out: Mapping[str, FileTree]) -> Pairing:
    pairs = []
    problems: dict[str, str] = {}
    class_names = []
    for prefix, folder in {"": data, **held_out}.items():
        root = _voc_root(folder)
        if not root:
            raise HeadraceError(f"`data` has Pascal VOC's folders, so `{prefix}` must have them too.")
        pairing = _pair_voc_root(root, prefix, {SPLIT_OF_INPUT[name] for name in held_out})
        pairs += pairing.pairs
        problems |= pairing.problems
        class_names.append(pairing.class_names)
    if not pairs:
        raise HeadraceError(f"no mask in {data} has an image of its name in {_VOC_IMAGE_FOLDER}.")
    if any(names and names != class_names[0] for names in class_names):
        raise HeadraceError("the folders name their classes differently, so their masks do not mean the same.")
    return Pairing(pairs, problems, _VOC_UNLABELLED, class_names[0])


def _voc_root(data: FileTree) -> FileTree | None:
    """Find the folder that holds VOC's own, if any. It may lie two levels down, as VOCdevkit/VOC2012 does."""
    level = [data]
    for _ in range(3):
        roots = [folder for folder in level if _is_voc_root(folder)]
        if len(roots) > 1:
            raise HeadraceError(
                f"{data} holds several sets: {listing(root.name for root in roots)}. Give one as `data`."
            )
        if roots:
            return roots[0]
        level = [inner for folder in level for inner in _readable_folders(folder).values()]
    return None


def _is_voc_root(folder: FileTree) -> bool:
    names = _readable_folders(folder).keys()
    return _VOC_IMAGE_FOLDER in names and not names.isdisjoint(_VOC_MASK_FOLDERS)


def _readable_folders(folder: FileTree) -> dict[str, FileTree]:
    try:
        return folder.folders
    except PermissionError:  # such as a volume's lost+found
        return {}


def _pair_voc_root(root: FileTree, prefix: str, held_out_splits: set[int]) -> Pairing:
    """Pair the files of one input. `prefix` is its name, or empty for `data`."""
    mask_folder = next(root.folders[name] for name in _VOC_MASK_FOLDERS if name in root.folders)
    images = IMAGES.in_folder(root.folders[_VOC_IMAGE_FOLDER])
    unpaired_images = {name.with_suffix("").as_posix(): name for name in images}
    listed_splits = {} if prefix else _listed_splits(root)
    if held_out_splits & set(listed_splits.values()):
        raise HeadraceError("give either `test_data` and `val_data`, or their lists in ImageSets, and not both.")
    split_of_input = SPLIT_OF_INPUT[prefix] if held_out_splits else None

    pairs = []
    problems = {}
    unlisted = []
    for mask, mask_file in IMAGES.in_folder(mask_folder).items():
        stem = mask.with_suffix("").as_posix()
        mask_name = Path(prefix, mask_folder.name, mask)
        image = unpaired_images.pop(stem, None)
        if not image:
            problems[str(mask_name)] = "no image has its name"
        elif listed_splits and stem not in listed_splits:
            unlisted.append(stem)
        else:
            split = listed_splits.get(stem, split_of_input)
            pairs.append(Pair(images[image], mask_file, Path(prefix, _VOC_IMAGE_FOLDER, image), mask_name, split))
    if unpaired_images:  # as most are, in the challenge's own folders
        events.note(f"left out {count(len(unpaired_images), 'image')} without a mask: {listing(unpaired_images, 3)}")
    if unlisted:
        events.warn(f"left out {count(len(unlisted), 'mask')} that no list in ImageSets names: {listing(unlisted, 3)}.")
    return Pairing(pairs, problems, class_names=_voc_class_names(root))


def _listed_splits(root: FileTree) -> dict[str, int]:
    """Return the split of each name in ImageSets, or nothing unless the lists hold some out."""
    image_sets = root.folders.get("ImageSets")
    folder = image_sets.folders.get("Segmentation") if image_sets else None
    files = folder.top_files() if folder else {}
    lists = {name.removesuffix(".txt").lower(): file for name, file in files.items() if name.endswith(".txt")}
    splits: dict[str, int] = {}
    for name, split in {"trainval": TRAIN, **SPLIT_NAMES}.items():  # trainval first, so that val overrides it
        if name in lists:
            splits |= dict.fromkeys(_lines(lists[name]), split)
    return splits if set(splits.values()) - {TRAIN} else {}


def _voc_class_names(root: FileTree) -> dict[int | str, str]:
    """Name the classes by number and colour. labelme lists them in order, and CVAT as NAME:R,G,B:PARTS:ACTIONS."""
    names: dict[int | str, str] = {}
    files = root.top_files()
    for file in (files[name] for name in ("class_names.txt", "labelmap.txt") if name in files):
        lines = [line for line in _lines(file) if not line.startswith("#")]
        for number, line in enumerate(lines):
            names[number] = line
            match = re.match(r"([^:]*):(\d+),(\d+),(\d+)", line)
            if match:
                name, *colour = match.groups()
                names[number] = name
                names["#{:02x}{:02x}{:02x}".format(*map(int, colour))] = name
    return names


def _lines(file: AnyPath) -> list[str]:
    try:
        text = file.read_bytes().decode("utf-8-sig")
    except UnicodeDecodeError:
        raise HeadraceError(f"{file.name} is not UTF-8 text. Save it with that encoding.") from None
    return [line.strip() for line in text.splitlines() if line.strip()]
