"""A figure or a table is replaced only if phasebake wrote it, however much it looks like one that it did."""

import pytest
from matplotlib.figure import Figure

from phasebake.common.figures import DPI, FIGURE_SUFFIXES, check_figure_path, save_figure
from phasebake.evaluation.bench.files import check_csv_path, write_csv
from phasebake.evaluation.bench.results import summarise
from phasebake.runtime import InputError


@pytest.fixture
def figure():
    drawn = Figure(figsize=(1, 1))
    drawn.text(0, 0, "phasebake")
    return drawn


def assert_kept(path):
    with pytest.raises(InputError, match="would replace"):
        check_figure_path("--plot", path)


@pytest.mark.parametrize("suffix", [*FIGURE_SUFFIXES, ".PDF"])
def test_the_users_own_matplotlib_figure_is_kept(figure, tmp_path, suffix):
    path = tmp_path / f"mine{suffix}"
    save_figure(figure, path)
    assert check_figure_path("--plot", path) == path
    figure.savefig(path, dpi=DPI)
    assert_kept(path)
    path.write_text("Drawn by phasebake, with Matplotlib")
    assert_kept(path)


def test_a_document_that_holds_one_of_our_figures_is_kept(figure, tmp_path):
    poster, paper = tmp_path / "poster.svg", tmp_path / "paper.pdf"
    save_figure(figure, poster)
    ours = poster.read_text()
    poster.write_text(f'<svg xmlns="http://www.w3.org/2000/svg">{ours[ours.index("<svg") :]}</svg>')
    assert_kept(poster)
    figure.savefig(paper, metadata={"Subject": "/Creator (phasebake)"})
    assert_kept(paper)


def test_a_table_with_other_columns_is_kept(tmp_path):
    path = tmp_path / "bench.csv"
    write_csv(summarise([], [], [], [], None, None), path)
    assert check_csv_path(path) == path
    for heading in ("k,ratio_to_k1", f"{path.read_text().strip()},my notes"):
        path.write_text(f"{heading}\n")
        with pytest.raises(InputError, match="would replace"):
            check_csv_path(path)
