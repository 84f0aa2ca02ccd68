"""The manual's links hold, and a broken one is named."""

from tests.lint import links


def test_the_manual_has_no_broken_link():
    assert list(links.broken_links(links.ROOT)) == []


def test_broken_links_are_named(tmp_path):
    (tmp_path / "docs").mkdir()
    (tmp_path / "docs/a.md").write_text(
        "# `load` and U-Nets: why?\n## Limits\n## Limits\n```sh\n# comment\n```\n[up](../README.md)"
    )
    (tmp_path / "README.md").write_text(
        "# Top\n"
        "[`a`](docs/a.md#load-and-u-nets-why) [b](docs/a.md#limits-1) [c](#top) [d](https://e/f)\n"
        "```c\ncalls[0](x);\n```\n"
        "`calls[0](x)` [gone](docs/b.md)\n"
        '[a link on\ntwo lines](docs/a.md#comment) <img src="c.png">\n'
    )

    assert list(links.broken_links(tmp_path)) == [
        "README.md:6: docs/b.md: there is no such file",
        "README.md:8: docs/a.md#comment: a.md has no such heading",
        "README.md:8: c.png: there is no such file",
    ]
