"""Class files as people have them: read as they were meant, or refused."""

import csv
import io
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from phasebake.data.class_table import read_class_table
from phasebake.runtime.errors import InputError
from tests.data.test_labels import COLOURS, NAMES

ODD_NAMES = (
    "sky",
    "hot dog",
    "R",
    "r",
    "HER2",
    "HER2-",
    "café",
    "道路",
    "T-shirt",
    "3D print",
    "ER -",
    "a/b",
)
QUOTED_NAMES = ("building, edifice", '12" pipe', "30 mph", "a;b", "road 2")
COLOUR_FORMS = {
    "channels": lambda r, g, b: {"r": r, "g": g, "b": b},
    "alpha": lambda r, g, b: {"r": r, "g": g, "b": b, "a": 255},
    "hex": lambda *colour: {"colour": f"#{bytes(colour).hex()}"},
    "hex-alpha": lambda *colour: {"hex": f"#{bytes(colour).hex().upper()}FF"},
    "css": lambda r, g, b: {"color": f"rgba({r}, {g}, {b}, 0.5)"},
    "tuple": lambda *colour: {"rgb": str(colour)},
}
seeded = settings(max_examples=100, derandomize=True, deadline=None, database=None)


@st.composite
def tables(draw, names=ODD_NAMES + QUOTED_NAMES):
    """Rows of a label, a name and a colour. The labels are the rows' places, unless they are numbered."""
    names = draw(st.lists(st.sampled_from(names), min_size=3, max_size=6, unique=True))
    random, numbered, first = (
        draw(st.randoms(use_true_random=True)),
        draw(st.booleans()),
        draw(st.integers(0, 1)),
    )
    labels = random.sample(range(first, first + len(names)), len(names)) if numbered else range(len(names))
    colours = zip(*(random.sample(range(256), len(names)) for _ in "rgb"), strict=True)
    return list(zip(labels, names, colours, strict=True)), numbered


def check(path, text, rows, coloured):
    path.write_bytes(text.encode())
    table = read_class_table(path)
    assert table.names == {label: name for label, name, _ in rows}
    assert table.colours == {colour: label for label, _, colour in rows if coloured}


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return tmp_path_factory.mktemp("classes") / "classes"


@seeded
@given(
    table=tables(),
    form=st.none() | st.sampled_from(list(COLOUR_FORMS)),
    mark=st.sampled_from(",;\t"),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    random=st.randoms(use_true_random=True),
)
def test_a_heading_picks_the_columns_in_any_order(path, table, form, mark, quoting, random):
    rows, numbered = table
    records = [
        {"Class Name": name, "Remarks": random.choice(["", "seen 3 times, twice; or more"])}
        | ({"ID": label} if numbered else {})
        | (COLOUR_FORMS[form](*colour) if form else {})
        for label, name, colour in rows
    ]
    text = io.StringIO()
    headings = random.sample(list(records[0]), len(records[0]))
    writer = csv.DictWriter(text, headings, delimiter=mark, quoting=quoting)
    writer.writeheader()
    writer.writerows(records)
    check(path, text.getvalue(), rows, form)


@seeded
@given(
    table=tables(ODD_NAMES),
    form=st.none() | st.sampled_from(list(COLOUR_FORMS)),
    mark=st.sampled_from([",", ", ", ";", "\t", " ", ": ", "=", " | "]),
    order=st.permutations(["Nummer", "Klasse", "Farbe"]),
    headed=st.booleans(),
)
def test_what_the_columns_hold_shows_them_in_any_order(path, table, form, mark, order, headed):
    rows, numbered = table
    lines = [mark.join(order)] if headed and (numbered or form) else []
    for label, name, colour in rows:
        cells = {"Nummer": [label] * numbered, "Klasse": [name]}
        cells["Farbe"] = COLOUR_FORMS[form](*colour).values() if form else []
        lines.append(mark.join(str(cell) for column in order for cell in cells[column]))
    check(path, "\n".join(lines), rows, form)


@settings(seeded, max_examples=20)
@given(table=tables(), indent=st.sampled_from([None, 1]))
def test_json_is_read_as_json(path, table, indent):
    rows, numbered = table
    colours = {name: colour for _, name, colour in rows}
    forms = [
        ({name: label for label, name, _ in rows}, False),
        ({label: name for label, name, _ in rows}, False),
    ]
    if not numbered:
        forms += [(list(colours), False), (colours, True), ({"type": "rgb", "colors": colours}, True)]
        forms += [({name: [*colour, 255] for name, colour in colours.items()}, True)]
        forms += [({name: f"#{bytes(colour).hex()}" for name, colour in colours.items()}, True)]
    for content, coloured in forms:
        check(path, json.dumps(content, indent=indent), rows, coloured)


@pytest.mark.parametrize(
    ("header", "line", "first"),
    [
        ("", "{name}", 0),
        ("\ufeff\n", " {name}\t\r", 0),
        ("__ignore__\n", "{name}", 0),
        ("# my classes\n", '"{name}",,', 0),
        ("", "{one},{name}", 1),
        ("id;name\n", "{zero};{name}", 0),
        ("", "{zero}: {name}", 0),
        ("", "{one} {name}", 1),
        ("", "{one}. {name}", 1),
        ("Class Name,Pixel Value\n", "{name},{zero}", 0),
        ("# label:color_rgb:parts:actions\n", "{name}:{r},{g},{b}::", 0),
        ("", "{r} {g} {b}\t{name}", 0),
        ("name, r, g, b\n", "{name}, {r}, {g}, {b}", 0),
        ("id,name,r,g,b\n", "{one},{name},{r},{g},{b}", 1),
        ("B;G;R;Class Name;Notes\n", "{b};{g};{r};{name};seen 3 times\n", 0),
        ("category,name,id,red,green,blue\n", "flat,{name},{one},{r},{g},{b}", 1),
        ("label,name,r,g,b\n", "{one},{name},{r},{g},{b}", 1),
        ("", "{zero} {r} {g} {b} {name}", 0),
        ("", '{name},{one},"({r}, {g}, {b})"', 1),
        ("", "{name},#{r:02x}{g:02x}{b:02x}", 0),
        ("name,description\n", "{name},the bare bench", 0),
        ("id,name,Remarks\n", "{one},{name},", 1),
        ("ID;Klasse;Notiz\n", "{zero};{name};", 0),
        ("My classes\n\nname,notes,Nummer\n", '{name},"two\nlines",{one}', 1),
        ("sep=;\nNr;Klasse\n", "{one};{name}", 1),
        ("name,color\n", "{name},{r},{g},{b}", 0),
        ("", "{zero} - {name}", 0),
        ("", "{name} {r},{g},{b},255", 0),
        ("", "{name}:{r},{g},{b}:head,foot:run", 0),
        ("", "#{r:02X}{g:02X}{b:02X} {name}", 0),
    ],
)
def test_class_files_as_tools_write_them(tmp_path, header, line, first):
    rows = [
        line.format(name=name, zero=index, one=index + 1, r=r, g=g, b=b)
        for index, (name, (r, g, b)) in enumerate(zip(NAMES, COLOURS.tolist(), strict=True))
    ]
    (tmp_path / "classes").write_bytes((header + "\n".join(rows) + "\n\n").encode())
    table = read_class_table(tmp_path / "classes")
    assert table.names == dict(enumerate(NAMES, first))
    assert table.colours == (
        {tuple(c): i for i, c in enumerate(COLOURS.tolist(), first)} if "{r" in line else {}
    )


@pytest.mark.parametrize(
    "names",
    [
        ("30 mph", "50 mph"),
        ("red", "green"),
        ("background", "grade 1", "grade 2"),
        ("background", "30 mph", "50 mph"),
        ("ER +", "ER -"),
        ("bottle", "label, tag", "cap", "box"),
        ("vehicle:car", "vehicle:bus"),
        ("number", "2 wheeler"),
        ("person, individual", "2 wheeler", "#1 screw"),
    ],
)
def test_numbers_and_commas_in_plain_names_stay(tmp_path, names):
    (tmp_path / "classes").write_text("\n".join(names))
    assert tuple(read_class_table(tmp_path / "classes").names.values()) == names


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"sky\n\nroad", "blank line after 'sky'"),
        ("sky\nroad".encode("utf-16"), "not UTF-8"),
        ("sky\nroad".encode("utf-16-le"), "not UTF-8"),
        (b"sky, road", "one a line"),
        (b"name\nsky\nroad", "a heading or a class"),
        (b"0,sky\nroad\n2,car", "'road' is not laid out"),
        (b"0,sky\n0,road", "number 0 of 'road' is repeated"),
        (b"sky,1,2,3\nroad,1,2,3", r"colour \(1, 2, 3\) of 'road' is repeated"),
        (b"0.0,sky,1.0,2.0,3.0\n1.0,road,4.0,5.0,6.0", "cannot tell the name, number and colour"),
        (b"sky,7,1,2,3\nroad,9,4,5,6", "cannot tell the name, number and colour"),
        (b"name,r,g,b\nsky,about 1,2,3\nroad,4,5,6", "has 'about 1' for its red"),
        (b"1 2 3\tsky\tchecked\n4 5 6\troad\tchecked", "cannot tell which field"),
        (b"Klasse;Notiz\nsky;blue\nroad;grey", "cannot tell which field"),
        (b"sky,blue\nroad,\ncar,", "cannot tell which field"),
        (b"ID;Klasse;Notiz\n0;sky;blue\n1;road;grey", "which column holds the names"),
        (b"sky,1,2,3\nroad\ncar", "'sky,1,2,3' is not laid out"),
        (b'name,notes\nsky,"blue\nroad,grey', "not valid CSV"),
        (b"name,notes\nsky,blue, or grey\nroad,", "more fields than the heading"),
        (b'{"classes": ["sky", "road"]}', "not a list of names"),
        (b'[{"name": "sky"}, {"name": "road"}]', "not a list of names"),
        (b'{"sky": 0, "road": 1, "sky": 2}', "same key twice"),
        (b'{"sky": 0,\n"road": 1', "not valid JSON"),
        pytest.param(b'{"sky": 0, "road": ' + b"9" * 5000 + b"}", "not valid JSON", id="huge"),
        (b"sky\x1b[31m\nroad", r"'sky\\x1b\[31m' has a control character"),
        (b"sky\x0broad\ncar", "control character"),
        (b'["sky", "nut\\rwasher"]', r"'nut\\rwasher' has a control character"),
        (b'["sky", "\\ud800"]', "control character"),
        (b"a\n" + b"b, " * 999 + b"c", "over 300 characters"),
    ],
)
def test_a_doubtful_class_file_is_refused(tmp_path, content, message):
    (tmp_path / "classes").write_bytes(content)
    with pytest.raises(InputError, match=message):
        read_class_table(tmp_path / "classes")
