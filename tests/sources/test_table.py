from contextlib import suppress

import pytest

from cautious import CautiousError, CautiousWarning
from cautious.sources.detect import read_source

hypothesis, st = map(pytest.importorskip, ["hypothesis", "hypothesis.strategies"])

CLEAN = "path,label,person\na/1.jpg,007,Zoë\na/2.jpg,NA,\nb/3.jpg,café au lait,Al\n"
SAVED = {
    "byte order mark": CLEAN.encode("utf-8-sig"),
    "UTF-16 with tabs": CLEAN.replace(",", "\t").encode("utf-16"),
    "Windows": CLEAN.replace("\n", "\r\n").replace("/", "\\").encode("cp1252"),
    "no-break spaces": CLEAN.replace(" ", "\xa0").encode(),
    "old Mac": CLEAN.replace("\n", "\r").encode(),
    "semicolons": ("sep=;\n" + CLEAN.replace(",", ";")).encode(),
    "title and empty rows": (
        "Image,,\nMy photos, 2026\n\n" + CLEAN.replace("\n", "\n,,\n\n")
    ).encode(),
    "spaces and case": CLEAN.replace(",", " , ")
    .replace("path", "File Name")
    .replace("label", "CLASS")
    .encode(),
    "quotes": "\n".join(
        ", ".join(f'"{cell}"' for cell in line.split(",")) for line in CLEAN.splitlines()
    ).encode(),
    "index and trailing commas": "\n".join(
        f"{n or ''},{line},," for n, line in enumerate(CLEAN.splitlines())
    ).encode(),
}


def read(folder, content, label=None):
    (folder / "t.CSV").write_bytes(content)
    return read_source(folder / "t.CSV", label)


@pytest.mark.parametrize("form", SAVED)
def test_as_people_save_it(tmp_path, form):
    source = read(tmp_path, SAVED[form])
    assert source.paths().tolist() == [
        str(tmp_path / name) for name in ("a/1.jpg", "a/2.jpg", "b/3.jpg")
    ]
    assert {name: values.tolist() for name, values in source.columns.items()} == {
        "label": ["007", "NA", "café au lait"],
        "person": ["Zoë", "", "Al"],
    }


def test_labels_that_differ_only_in_case_are_pointed_out(tmp_path):
    with pytest.warns(CautiousWarning, match="'Cat', 'cat' differ only in letter case"):
        read(tmp_path, b"path,label\na.jpg,cat\nb.jpg,Cat\n")


def test_another_column_as_the_label(tmp_path):
    assert read(tmp_path, CLEAN.encode(), "Person").column("label").tolist() == ["Zoë", "", "Al"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("a,cat\n", "no column of image files"),
        ("path,label\na.jpg,cat\n\nb.jpg,cat,tabby\n", "line 4, has 3 cells"),
        ("path,label\n,cat\n", "line 2, has no usable path"),
        ('path,label\na.jpg,"cat\nb.jpg,dog\n', "check its quotes"),
        ("path,class,category\na.jpg,cat,pet\n", "--label"),
        ("path,label,Label\na.jpg,cat,dog\n", "two columns named label"),
    ],
)
def test_what_is_ambiguous_is_named(tmp_path, content, message):
    with pytest.raises(CautiousError, match=message):
        read(tmp_path, content.encode())


@pytest.mark.filterwarnings("ignore:the labels")
@hypothesis.settings(derandomize=True, deadline=None, max_examples=300)
@hypothesis.given(
    st.lists(
        st.sampled_from(
            [b"path", b"label", b"split", b"a.jpg", b",", b";", b'"', b"\n", b"\r", b"\0", b"\xff"]
        )
        | st.binary(max_size=3)
    )
)
def test_fuzzed_tables_are_read_or_refused(tmp_path_factory, parts):
    with suppress(CautiousError):
        source = read(
            tmp_path_factory.getbasetemp(),
            b"path,label\n"[: 11 * (len(parts) % 2)] + b"".join(parts),
        )
        assert all(len(values) == len(source) for values in source.columns.values())


@pytest.mark.parametrize("label", ["猫", "ü", "Ж", "çŒ«", "🙂", "½"])
@pytest.mark.parametrize("rows", [1, 30, 3000])
def test_valid_utf_8_is_read_as_utf_8(tmp_path, label, rows):
    text = "path,label\n" + "".join(f"{row}.jpg,{label}\n" for row in range(rows))
    assert set(read(tmp_path, text.encode()).labels()) == {label}
