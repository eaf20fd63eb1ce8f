"""A folder of class folders, or with a table for each split.

Whatever is left out or pooled gets a note.
"""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from cfreg.data.dataset import (
    MAX_IMAGES,
    DataSet,
    DataSettings,
    check_limits,
    foreign_kind,
    listed,
    split_named,
    test_split,
)
from cfreg.data.files import (
    Listed,
    children,
    is_image,
    leads_back,
    listed_within,
    open_files,
    subfolders,
)
from cfreg.data.images import SUFFIXES
from cfreg.data.labels_table import open_split_tables
from cfreg.errors import UsageError

_MASKS = re.compile(
    r"(.*[ _-])?(mask|label|annotation|segmentation|gt|ground[ _-]?truth)s?", re.IGNORECASE
)

ClassFolders = dict[str, Path]


def _class_name(folder: Path) -> str:
    try:
        folder.name.encode()
    except UnicodeEncodeError:
        raise UsageError(
            f"the name of the folder {str(folder)!a} is not UTF-8 text; rename it"
        ) from None
    return unicodedata.normalize("NFC", folder.name)


def _class_folders(folder: Path) -> ClassFolders:
    found = {_class_name(path): path for path in subfolders(folder)}
    if len(found) < len(subfolders(folder)):
        raise UsageError(
            f"two folders in {folder} differ only in how their accents are stored; merge them"
        )
    return found


def _unwrapped(folder: Path) -> Path:
    """Archives often unpack into a folder of their own name."""
    inner = subfolders(folder)
    if len(inner) == 1 and not split_named(inner[0].name) and subfolders(inner[0]):
        return _unwrapped(inner[0])
    return folder


def _split_content(split: Path) -> Path:
    doubled = split / split.name
    return doubled if subfolders(split) == [doubled] else split


def _tables(folder: Path) -> list[Path]:
    return [path for path in children(folder) if path.suffix.lower() in (".csv", ".tsv")]


def _split_tables(root: Path) -> dict[Path, str]:
    """The role of each table, as in `train/metadata.csv` or `train.csv`; nothing if class folders
    give the labels.
    """
    splits = [folder for folder in subfolders(root) if split_named(folder.name)]
    others = [folder for folder in subfolders(root) if folder not in splits]
    if any(len(subfolders(_split_content(split))) > 1 for split in splits):
        return {}
    inside = {tables[0]: split.name for split in splits if len(tables := _tables(split)) == 1}
    beside = {table: table.stem for table in _tables(root) if len(others) < 2}
    for named in (inside, beside):
        roles = {table: role for table, name in named.items() if (role := split_named(name))}
        if len(roles) > 1 and "train" in roles.values():
            return roles
    return {}


def _no_class_folders(folder: Path, root: Path) -> UsageError:
    """The advice names a file only if it is there."""
    near = [root, *subfolders(root)]
    tables = [table for place in near for table in _tables(place)]
    foreign = [path for place in near for path in children(place) if foreign_kind(path)]
    if tables:
        table = min(tables, key=lambda path: "train" not in str(path.relative_to(root)).lower())
        advice = f"give its table of files and labels: --data {table}"
    elif foreign:
        advice = f"{foreign[0]} is {foreign_kind(foreign[0])}"
    else:
        advice = (
            "put each class's images in a folder of its name, or give --data a CSV file of images "
            "and labels"
        )
    return UsageError(f"{folder} holds no class folders; {advice}")


class _Layout:
    """Finds the class folders of the training and the test split, and the images in them."""

    def __init__(self, root: Path, as_frozen: bool) -> None:
        self._given, self.root, self._as_frozen = root, _unwrapped(root), as_frozen
        self._noted: dict[str, list[Path]] = defaultdict(list)
        self.train, self.test = self._splits_first() or self._classes_first()
        if strays := [
            path for name, path in self.test.items() if name not in self.train and children(path)
        ]:
            raise UsageError(f"the class of {strays[0]} has no folder of training images")
        self._seen = {path.resolve() for path in (*self.train.values(), *self.test.values())}

    @property
    def notes(self) -> list[str]:
        return [
            f"{what}: {listed_within(self._given, paths)}"
            for what, paths in self._noted.items()
            if paths
        ]

    def _note_loose_ends(self, folder: Path) -> None:
        self._noted["ignored images that lie in no class folder"] += filter(
            is_image, children(folder)
        )
        self._noted["ignored links to folders that are read already"] += filter(
            leads_back, children(folder)
        )

    def _splits_first(self) -> tuple[ClassFolders, ClassFolders] | None:
        """`train/cat`. Without class folders in it, `train` may be a class, as `tram` is."""
        folders = {path.name: _split_content(path) for path in subfolders(self.root)}
        train_name = next(
            (
                name
                for name in folders
                if split_named(name) == "train" and subfolders(folders[name])
            ),
            None,
        )
        if train_name is None and len(folders) == 1 and subfolders(*folders.values()):
            (train_name,) = folders
        if train_name is None:
            return None
        train_folder = _unwrapped(folders.pop(train_name))
        train = _class_folders(train_folder)
        if all(map(split_named, train)):  # `train/train` beside `train/test`: a class after all
            return None
        labelled = [name for name in folders if train.keys() & _class_folders(folders[name]).keys()]
        test_name = test_split(labelled)
        if labelled and not test_name:
            raise UsageError(
                f"{folders[labelled[0]]} has class folders, but its name does not say which split "
                f"it is; rename it to test, or leave it out with --data {train_folder}"
            )
        unmatched = test_split(name for name in folders if len(subfolders(folders[name])) > 1)
        if unmatched and not test_name and not self._as_frozen:
            raise UsageError(
                f"the folders in {folders[unmatched]} are named otherwise than the classes in "
                f"{train_folder}; name them alike, or hold out training images for testing with "
                f"--data {train_folder}"
            )
        for name, path in folders.items():
            if name != test_name:
                why = (
                    "further splits"
                    if name in labelled
                    else "folders that hold none of the class folders"
                )
                self._noted[f"ignored {why}"].append(path)
        for folder in (self.root, train_folder, *([folders[test_name]] if test_name else [])):
            self._note_loose_ends(folder)
        return train, _class_folders(folders[test_name]) if test_name else {}

    def _classes_first(self) -> tuple[ClassFolders, ClassFolders]:
        """`cat`, or `cat/train`."""
        classes = _class_folders(self.root)
        like_splits = [path for name, path in classes.items() if split_named(name)]
        has_table = bool(_tables(self.root))
        has_no_images = len(classes) == 1 and not any(map(is_image, children(*classes.values())))
        if (
            len(like_splits) == len(classes)
            or (has_table and len(like_splits) > 1)
            or has_no_images
        ):
            if like_splits and all(map(subfolders, like_splits)):
                raise UsageError(
                    f"{self.root} has the splits {listed(like_splits)}, but none for training"
                )
            raise _no_class_folders(like_splits[-1] if like_splits else self.root, self.root)
        self._noted["took for classes, though they are named like splits"] += like_splits
        self._note_loose_ends(self.root)
        splits = {
            name: [p.name for p in subfolders(path) if split_named(p.name)]
            for name, path in classes.items()
        }
        if not any(splits.values()):
            return classes, {}
        train, test = {}, {}
        test_name = test_split(split for names in splits.values() for split in names)
        for name, path in classes.items():
            train_name = next(
                (split for split in splits[name] if split_named(split) == "train"), None
            )
            if train_name is None:
                example = next(
                    classes[other] / names[0] for other, names in splits.items() if names
                )
                raise UsageError(f"{example} is named like a split, but {path} has no train folder")
            train[name] = path / train_name
            if test_name and test_name in splits[name]:
                test[name] = path / test_name
            self._noted["ignored further splits"] += (
                p for p in subfolders(path) if p.name not in (train_name, test_name)
            )
            self._note_loose_ends(path)
        return train, test

    def images(self, folder: Path) -> Iterator[Path]:
        for path in children(folder):
            if is_image(path):
                yield path
            elif not path.is_dir():
                self._noted["ignored files that are no images"].append(path)
            elif leads_back(path) or path.resolve() in self._seen:
                self._noted["ignored links to folders that are read already"].append(path)
            elif _MASKS.fullmatch(path.name):
                self._noted["ignored subfolders that are named like masks"].append(path)
            else:
                self._seen.add(path.resolve())
                self._noted["took the images of subfolders for their class's"].append(path)
                yield from self.images(path)


def open_folder(root: Path, settings: DataSettings) -> DataSet:
    if tables := _split_tables(_unwrapped(root)):
        return open_split_tables(root, tables, settings)
    layout = _Layout(root, settings.as_frozen)
    files: list[Listed] = []
    for is_test, folders in ((False, layout.train), (True, layout.test)):
        for label, name in enumerate(layout.train):
            before = len(files)
            for path in layout.images(folders[name]) if name in folders else ():
                files.append(Listed(is_test, label, path))
                if len(files) > MAX_IMAGES:
                    check_limits(root, len(files), 1, (28, 28))
            if not is_test and len(files) == before:
                raise UsageError(f"{folders[name]} holds no images ({', '.join(sorted(SUFFIXES))})")
    return open_files(root, list(layout.train), files, layout.notes, settings)
