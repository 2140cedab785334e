"""A variable or a secret in a package's address reaches the server, and nothing else."""

import json
import shutil
import subprocess

import pytest

from runner.recipes.recipe import read_lock
from tests.engines.test_project_packages import git_repository
from tests.release.command import WRITTEN
from tests.support.index import serving_folder
from tests.support.wheels import source_archive, source_files, wheel

TOKEN = "Zq7-very-private-0451"
STACK = ["--torch", "1.6", "--requirements", "requirements.txt"]


@pytest.fixture
def served(project, tmp_path):
    """A server that has its files only under the token's name."""
    folder = tmp_path / "served" / TOKEN
    folder.mkdir(parents=True)
    for name, content in (wheel("lib", "1.0"), wheel("lib", "2.0"), source_archive("old", "1.0")):
        (folder / name).write_bytes(content)
    project.env["TOKEN"] = TOKEN
    with serving_folder(folder.parent) as url:
        yield url


def files_with_token(*folders):
    command = ["grep", "-rlaF", TOKEN, *map(str, folders)]
    return subprocess.run(command, capture_output=True, text=True).stdout.splitlines()


def rendered(project, *flags, **options):
    (stack,) = project.json("render", *STACK, *flags, **options)["stacks"]
    return project.folder / stack["folder"]


@pytest.mark.parametrize("kind", ["wheel", pytest.param("source", marks=pytest.mark.matrix)])
@pytest.mark.slow_in_docker
def test_value_is_fetched_with_and_kept_nowhere(
    project, engine, index, served, cache, request, kind
):
    lines = [f"lib @ {served}${{TOKEN}}/lib-1.0-py3-none-any.whl?token=${{TOKEN}}"]
    imports = "import lib"
    if kind == "source":  # in Docker that fetches git and a compiler
        request.getfixturevalue("conda_forge")
        for each in request.getfixturevalue("build_wheels"):
            index.add(each)
        folder = request.getfixturevalue("tmp_path") / "served" / TOKEN / "tool"
        git_repository(folder, source_files("tool", "0.1"))
        lines += ["${BASE}/old-1.0.zip", f"git+{served}${{TOKEN}}/tool/.git#egg=tool"]
        imports += ", old, tool"
    project.write("requirements.txt", "-r more.txt")
    project.write("more.txt", "\n".join(lines))
    project.env["BASE"] = served + TOKEN
    done = project("build", "--json", *engine, *STACK)
    (stack,) = json.loads(done.stdout)["stacks"]
    assert TOKEN not in done.stdout + done.stderr
    assert files_with_token(project.folder) == []
    if "local" in engine:
        python = stack["location"]
        subprocess.run([python, "-c", imports], check=True)
        assert files_with_token(python.removesuffix("env/bin/python")) == []
        assert files_with_token(cache / "cudamatrix-v1/downloads/uv") == []
        return
    client = request.getfixturevalue("client")
    image = client.images.get(stack["location"])
    assert TOKEN not in json.dumps([image.attrs, image.history()])
    assert "buildkit" not in json.dumps(image.history()[0])
    script = f"python -c '{imports}' && ! grep -rlaF {TOKEN} /opt /tmp /root"
    client.containers.run(image.id, ["sh", "-c", script], remove=True, network_mode="none")


def test_new_value_moves_pins_only_if_it_leads_to_another_file(project, index, served):
    project.write("requirements.txt", f"lib @ {served}{TOKEN}/lib-${{V}}-py3-none-any.whl?k=${{K}}")
    folder = rendered(project, env={"V": "1.0", "K": "first"})
    first = read_lock(folder)
    index.add(wheel("numpy", "1.17"))
    assert read_lock(rendered(project, env={"V": "1.0", "K": "renewed"})) == first
    assert rendered(project, env={"V": "2.0", "K": "renewed"}) == folder
    assert read_lock(folder).version_of("lib") == "2.0"


def test_failure_does_not_show_the_value(project, index, served):
    project.write("requirements.txt", f"gone @ {served}${{TOKEN}}/gone-1.0-py3-none-any.whl")
    done = project("render", *STACK, code=3)
    assert "404" in done.stdout
    assert TOKEN not in done.stdout + done.stderr


def test_lock_cannot_send_a_variable_elsewhere(project, index, served):
    project.write("requirements.txt", f"lib @ {served}${{TOKEN}}/lib-1.0-py3-none-any.whl")
    path = rendered(project) / "lock.json"
    path.write_text(path.read_text().replace(f'"url": "{served}', f'"url": "{index.url}/files/'))
    done = project("build", "--engine", "local", *STACK, code=3)
    assert "only where your own requirements have" in " ".join(done.stdout.split())
    assert index.fetched(TOKEN) == []


@pytest.mark.parametrize(("query", "code"), [("", 0), ("?k=${TOKEN}", 3)])
def test_received_record_cannot_have_pip_send_a_variable(project, query, code):
    (path,) = WRITTEN.glob("images/*.json")
    record = json.loads(path.read_text())
    record["lock"]["version"] = 2
    package = record["lock"]["layers"][-1]["pip"][-1]
    package["url"] = f"https://example.invalid/lib-1.0-py3-none-any.whl{query}"
    project.write(f"images/{path.name}", json.dumps(record))
    done = project("share", "export", "out", "--allow-cpu", code=code)
    assert ("whose value pip would send there" in " ".join(done.stdout.split())) == bool(query)
    assert (project.folder / "out").exists() != bool(query)


def test_secret_in_an_address_that_another_package_asks_for_is_refused(project, index, served):
    inner = f"lib @ {served}{TOKEN}/lib-1.0-py3-none-any.whl?token={TOKEN}"
    name, content = wheel("outer", "1.0", requires=[inner])
    index.add((name, content))
    project.write("requirements.txt", f"{index.url}/files/{name}")
    (stack,) = project.json("render", *STACK, code=3)["stacks"]
    assert "whose secret would be written into the lock" in stack["reason"]
    assert not (project.folder / "dockerfiles").exists()


def test_signed_addresses_that_an_index_gives_stay_out_of_the_lock(
    project, index, served, tmp_path
):
    link = f"{TOKEN}/lib-1.0-py3-none-any.whl?X-Amz-Signature={TOKEN}"
    (tmp_path / "served/index.html").write_text(f'<a href="{link}">lib-1.0-py3-none-any.whl</a>')
    project.write("requirements.txt", f"-f {served}\nlib")
    assert read_lock(rendered(project)).version_of("lib") == "1.0"
    assert files_with_token(project.folder) == []


def test_lock_that_holds_the_value_is_replaced_and_keeps_its_pins(project, index, served):
    then = "an-earlier-token"
    project.write("requirements.txt", f"lib @ {served}${{TOKEN}}/lib-1.0-py3-none-any.whl")
    folder = rendered(project)
    lock = (folder / "lock.json").read_text()
    shutil.rmtree(folder)
    for former in (f"{folder.name[:-6]}aaaaaa", "torch1.5.0-bbbbbb"):
        old = lock.replace("${TOKEN}", then).replace('"version": 2,', '"version": 1,')
        old = old.replace('"1.6.0"', '"1.5.0"') if "1.5.0" in former else old
        project.write(f"dockerfiles/{former}/lock.json", old.replace(folder.name, former))
    index.add(wheel("numpy", "1.17"))

    assert "renew it" in project("render", *STACK).stderr
    assert (folder / "lock.json").read_text() == lock
    locks = sorted(project.folder.glob("dockerfiles/*/lock.json"))
    assert [path.parent.name for path in locks] == ["torch1.5.0-bbbbbb", folder.name]
    assert then not in locks[0].read_text()
