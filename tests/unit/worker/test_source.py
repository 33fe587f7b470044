from asv_jax.worker import source, survey


def test_each_local_module_is_traversed_once(tmp_path, monkeypatch):
    """The modules all import each other, as a library's do."""
    names = [f"part{number}" for number in range(40)]
    for name in names:
        (tmp_path / f"{name}.py").write_text(f"import {', '.join(names)}")
    (tmp_path / "jax").mkdir()
    (tmp_path / "jax/__init__.py").write_text("")
    (tmp_path / "script.py").write_text("import jax, part0")
    visited_nodes, find_files = [], source.find_imported_files
    monkeypatch.setattr(
        source,
        "find_imported_files",
        lambda node, *arguments: visited_nodes.append(node) or find_files(node, *arguments),
    )
    helpers = survey.slice_for_reproducer(tmp_path / "script.py", tmp_path, [])["helpers"]
    assert sorted(helpers) == sorted(f"{name}.py" for name in names)
    assert len(visited_nodes) < 10 * len(names) ** 2
