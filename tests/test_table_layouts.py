"""Tables as other tools export them, and the slips in tables that would change the data in
silence.
"""

import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from cfreg.data.labels_table import _folded
from cfreg.errors import UsageError
from saved_data import IMAGES, LABELS, load, notes, opened, same, write_folder

SPLITS = ["train"] * 21 + ["test"] * 9
ONE_HOT = {"a": "1, 0, 0", "b": "0, 1, 0", "c": "0, 0, 1"}


def lay_out(pattern, names="abc", splits=SPLITS):
    """Saves the images below `set`, and gives each one's path there, class and split."""
    rows = []
    for number, (pixels, label, split) in enumerate(zip(IMAGES, LABELS, splits, strict=True)):
        path = Path("set", pattern.format(split=split, name=names[label], number=f"{number:03}"))
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).save(path)
        rows.append((path.relative_to("set"), names[label], split))
    return rows


def write(path, header, lines):
    Path(path).write_text("\n".join([header, *lines, ""]), "utf-8")
    return path


def with_given_splits():
    write_folder("clean/train", images=IMAGES[:21], labels=LABELS[:21])
    write_folder("clean/test", images=IMAGES[21:], labels=LABELS[21:])
    return load("clean")


@pytest.mark.parametrize(
    ("pattern", "cell"),
    [
        ("{split}/{number}.png", str),
        ("images/{name}/{split}_set/{number}.png", lambda path: path.stem),
        ("{split}/{name}/{number}.png", lambda path: Path("set", path).absolute()),
    ],
)
def test_folders_that_name_splits_are_the_tables_splits(pattern, cell):
    table = write(
        "set/labels.csv",
        "file,label",
        [f"{cell(path)},{name}" for path, name, _ in lay_out(pattern)],
    )
    assert same(load(table), with_given_splits()) and not notes(table)
    assert len(load(table, split_column="none")["test_labels"]) == 6


@pytest.mark.parametrize(
    ("pattern", "held_out"), [("{name}/{number}.png", 6), ("{split}/{name}/{number}.png", 9)]
)
def test_a_class_called_train_is_no_split(pattern, held_out):
    rows = lay_out(pattern, names=("bus", "test", "train"))
    table = write("set/labels.csv", "file,label", [f"{path},{name}" for path, name, _ in rows])
    assert len(load(table)["test_labels"]) == held_out


def test_an_image_outside_the_folders_of_the_splits_is_refused():
    rows = lay_out("{split}/{number}.png", splits=[*SPLITS[:-1], "extra"])
    table = write("set/labels.csv", "file,label", [f"{path},{name}" for path, name, _ in rows])
    with pytest.raises(
        UsageError, match=r"line 31: set/extra/029\.png lies in no folder of a split"
    ):
        opened(table)


@pytest.mark.parametrize(
    ("pattern", "table", "header", "label"),
    [
        ("{split}/{number}.png", "{split}/metadata.csv", "file_name,label", str),
        ("{split}/{number}.png", "{split}/_classes.csv", "filename, a, b, c", ONE_HOT.get),
        ("{split}/images/{number}.png", "{split}/labels.csv", "image,class", str),
        ("images/{number}.png", "{split}.csv", "id,label", str),
    ],
)
def test_a_table_for_each_split_is_read(pattern, table, header, label):
    rows = lay_out(pattern)
    for own in ("train", "test"):
        lines = [f"{path.name},{label(name)}" for path, name, split in rows if split == own]
        write(f"set/{table.format(split=own)}", header, lines)
    assert opened("set").classes == ("a", "b", "c") and same(load("set"), with_given_splits())


def test_the_tables_of_splits_are_matched_by_their_headings():
    rows = lay_out("{split}/{number}.png")
    write(
        "set/train/_classes.csv",
        "file,a,b,c",
        [f"{path.name},{ONE_HOT[name]}" for path, name, _ in rows[:21]],
    )
    write(
        "set/test/_classes.csv",
        "C,B,A,File",
        [f"{ONE_HOT[name][::-1]},{path.name}" for path, name, _ in rows[21:]],
    )
    assert same(load("set"), with_given_splits())


def test_advice_on_a_lone_table_names_one_that_works():
    rows = lay_out("{split}/{number}.png")
    table = write(
        "set/train/metadata.csv",
        "file,label",
        [f"{path.name},{name}" for path, name, _ in rows[:21]],
    )
    with pytest.raises(UsageError, match=f"--data {table}$"):
        opened("set")
    assert opened(table).classes == ("a", "b", "c")


def test_a_column_of_splits_may_be_typed_loosely_and_end_in_a_total():
    typed = {"train": "Train.", "test": "\uff54\uff45\uff53\uff54"}
    lines = [f"{path},{name},{typed[split]}" for path, name, split in lay_out("{number}.png")]
    table = write("set/labels.csv", "file,label,split", [*lines, "Total: 30,,"])
    assert same(load(table), with_given_splits()) and "no label, on lines 32" in notes(table)


def with_notes(written):
    rows = enumerate(lay_out("{number}.png"))
    lines = [f"{path},{name},{written.get(number, '')}" for number, (path, name, _) in rows]
    return write("set/labels.csv", "file,label,notes", lines)


@pytest.mark.parametrize(
    "written", [{4: '"blurred'}, {4: '"blurred', 9: 'about 5"'}, {4: '"dim', 5: '"a, b"'}]
)
def test_a_quotation_mark_that_swallows_rows_is_refused_with_its_line(written):
    with pytest.raises(UsageError, match=r"labels\.csv, line 6: "):
        opened(with_notes(written))


def test_a_note_may_run_over_several_lines():
    table = with_notes({4: '"red, raised\n007.png, the same patient, later"', 5: 'about 5" wide'})
    assert same(load(table), load(write_folder("clean")))


@pytest.mark.parametrize(
    "names",
    [
        ("cat", "dog", "cat."),
        ("cat", "dog", "\uff43\uff41\uff54"),
        ("猫", "犬", "猫。"),
        ("1", "2", "\uff11"),
        ("St. Bernard", "pug", "St Bernard"),
        ("Mass|Edema", "Edema", "Mass."),
    ],
)
def test_a_class_that_is_spelled_in_two_ways_is_refused(names):
    table = write(
        "set/labels.csv",
        "file,label",
        [f"{path},{name}" for path, name, _ in lay_out("{number}.png", names)],
    )
    with pytest.raises(UsageError, match=r"line 4: the class .* is also spelled"):
        opened(table)


@pytest.mark.parametrize("names", [("-1", "1", "15"), ("1.5", "15", "2"), ("+", "-", ".")])
def test_signs_and_decimal_points_tell_classes_apart(names):
    table = write(
        "set/labels.csv",
        "file,label",
        [f"{path},{name}" for path, name, _ in lay_out("{number}.png", names)],
    )
    assert opened(table).classes == names


def test_numbers_as_numpy_writes_them_go_by_value_and_a_spreadsheets_error_is_no_class():
    rows = lay_out("{number}.png", [f"{number:.18e}" for number in (0, 2, 10)])
    table = write(
        "set/labels.csv",
        "file,label",
        [*(f"{path},{name}" for path, name, _ in rows), "030.png,#REF!"],
    )
    assert opened(table).classes == ("0", "2", "10") and "no label, on lines 32" in notes(table)


@pytest.mark.parametrize("cell", ["case{number}/image.png", "case{number}/scan/image"])
def test_files_of_one_name_are_found_with_work_that_grows_as_the_rows_do(cell, monkeypatch):
    rows = lay_out(f"images/{cell.removesuffix('.png')}.png")
    lines = [
        f"{cell.format(number=f'{number:03}')},{name}" for number, (_, name, _) in enumerate(rows)
    ]
    folded, compared = _folded, []
    monkeypatch.setattr(
        "cfreg.data.labels_table._folded", lambda parts: compared.append(parts) or folded(parts)
    )
    assert same(load(write("set/labels.csv", "file,label", lines)), load(write_folder("clean")))
    assert len(compared) <= 3 * len(rows)


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("set.zip", "an archive; unpack it"),
        ("set.tar.gz", "an archive"),
        ("train.parquet", "Parquet"),
        ("metadata.jsonl", "JSON; save it as a CSV"),
    ],
)
def test_a_file_of_another_kind_is_called_what_it_is(name, cause):
    Path("set/data").mkdir(parents=True)
    Path("set/data", name).write_bytes(b"content")
    for given in (f"set/data/{name}", "set"):
        with pytest.raises(UsageError, match=f"set/data/{name} is .*{cause}"):
            opened(given)


@pytest.mark.parametrize(
    ("file", "given"), [("set.npz", "set.npz"), ("set.csv", "set.csv"), ("set/a/000.png", "set")]
)
def test_a_git_lfs_pointer_is_called_one(file, given):
    write_folder("set")
    Path(file).write_text(
        f"version https://git-lfs.github.com/spec/v1\noid sha256:{'ab' * 32}\nsize 4170669\n"
    )
    with pytest.raises(UsageError, match=f"{file} is a Git LFS pointer.*git lfs pull"):
        opened(given)


def test_a_test_folder_whose_classes_are_named_otherwise_is_not_passed_over():
    write_folder("set/train", images=IMAGES[:21], labels=LABELS[:21])
    write_folder("set/test", names=("A1", "B1", "C1"), images=IMAGES[21:], labels=LABELS[21:])
    with pytest.raises(UsageError, match=r"set/test are named otherwise.*--data set/train"):
        opened("set")


def test_a_stated_test_split_is_never_dropped_from_arrays():
    np.savez("arrays.npz", images=IMAGES, labels=LABELS, test_images=IMAGES, test_labels=LABELS)
    with pytest.raises(UsageError, match="both images and test_images"):
        notes(Path("arrays.npz"))


def test_notes_do_not_say_where_the_data_lies():
    rows = lay_out("{name}/{number}.png")
    Path("set/a/readme.txt").touch()
    write(
        "set/labels.csv",
        "file,label",
        [f"{path},{name * (name != 'c')}" for path, name, _ in rows[1:]],
    )
    splits = {"train_images": IMAGES[::2], "train_labels": LABELS[::2], "test_images": IMAGES[1::2]}
    np.savez("set/arrays.npz", **splits, test_labels=LABELS[1::2], val_images=IMAGES)
    root = Path(shutil.move("set", "clinic/patients")).absolute()
    for given, said in (
        ("", ": a/readme.txt"),
        ("labels.csv", ": a/000.png"),
        ("arrays.npz", "val_images"),
    ):
        text = notes(root / given)
        assert said in text and "clinic" not in text and "patients" not in text
