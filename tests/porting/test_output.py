"""The files that `offload port` writes: their names, their text, and what it will not replace."""

import ast

import pytest

CODE = "void f(float *a) {\n#pragma offload_transfer in(a : length(%d))\n}\n"


def test_only_unedited_output_is_replaced(folder):
    out = folder.path / "out"
    for name in ("a.c", "b.c"):
        folder.write(name, CODE % 1)
    assert folder.run("port", ".", "-o", "out")[0] == 0
    folder.write("a.c", CODE % 2)
    assert folder.run("port", ".", "-o", "out")[0] == 0
    assert "length=2" in (out / "a.py").read_text()

    (out / "b.py").write_text((out / "b.py").read_text() + "# mine\n")
    folder.write("a.c", CODE % 3)
    status, printed = folder.run("port", ".", "-o", "out")
    assert status == 2
    assert "b.py" in printed
    assert "--force" in printed
    assert "length=2" in (out / "a.py").read_text()
    assert "# mine" in (out / "b.py").read_text()

    assert folder.run("port", ".", "-o", "out", "--force")[0] == 0
    assert "# mine" not in (out / "b.py").read_text()


def test_an_input_or_a_strangers_file_is_never_lost(folder):
    folder.write("a.c", CODE % 1)
    folder.write("a.py", "precious = 1\n")
    assert folder.run("port", "a.c", "-o", ".")[0] == 2
    assert (folder.path / "a.py").read_text() == "precious = 1\n"
    (folder.path / "a.py").unlink()
    (folder.path / "a.py").symlink_to("a.c")
    assert folder.run("port", "a.c", "-o", ".", "--force")[0] == 2
    assert folder.run("port", "a.c", "-o", "a.c")[0] == 2
    assert (folder.path / "a.c").read_text() == CODE % 1


def test_module_names_are_importable_distinct_and_shadow_nothing(folder):
    for name in ("offload.c", "copy.c", "2d-fft.c", "k.c", "k.cpp", "x/main.c", "y/main.c"):
        folder.write(name, CODE % 1)
    folder.run("port", ".", "-o", "out")
    expected = ["_2d_fft", "copy_port", "k_c", "k_cpp", "offload_port", "x_main_c", "y_main_c"]
    assert sorted(file.stem for file in (folder.path / "out").glob("*.py")) == expected


def test_a_broken_directive_gets_a_function_that_raises(folder):
    text = "void f(float *a) {\n#pragma offload_transfer in(a\n#pragma offload_wait\n}"
    assert folder.run("port", folder.write("legacy.c", text), "-o", "out")[0] == 1
    module = folder.load("legacy")
    module.f_3()
    with pytest.raises(NotImplementedError, match="malformed"):
        module.f_2()


@pytest.mark.parametrize("call", ["printf", "unknown"])
def test_source_text_stays_text(folder, call):
    awkward = r'''"\"\"\"" """" "'\N{x}\\" "''' + "\x0c\u2028\u202e\xe9" + '"'
    text = (
        'void f(int n) {\n#pragma offload target(mic) if(check("\\"\\"\\"")) // """\x0cimport os\n'
        f'{{ {call}({awkward}); /* """\nimport os\n""" */ }}\n}}'
    )
    folder.write('a"""\nimport os\n.c', text.encode())
    folder.run("port", ".", "-o", "out")
    (file,) = (folder.path / "out").glob("*.py")
    module = folder.load(file.stem)
    tree = ast.parse(module.source)
    assert not [node for node in ast.walk(tree) if isinstance(node, ast.Import)]
    assert module.source.replace("\n", "").isprintable()
    strings = [node.value for node in ast.walk(tree) if isinstance(node, ast.Constant)]
    assert awkward[:20] in (module.source if call == "unknown" else "".join(map(str, strings)))
