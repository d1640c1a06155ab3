"""The built-in file tools: through the bus, and their guard case by case."""

import asyncio
import base64
import errno
import os
import re
import socket
import stat
import struct
import threading
from pathlib import Path

import psutil
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.rig import error_kind, text, wait_for
from toolbus import NotFoundError, PermissionDeniedError, ToolError, TransientError
from toolbus.config.config_file import Config
from toolbus.model.errors import SetupError
from toolbus_workers import Image, builtin
from toolbus_workers.builtin.files import _stoppable, content, disk, listing, names
from toolbus_workers.builtin.files.roots import Roots
from toolbus_workers.sources.python.toolset import tools_of

PNG = b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR"
NEVER = threading.Event()


@pytest.fixture
def root(tmp_path):
    """A root with sub/a.txt, beside a folder with a look-alike name that must stay untouched."""
    root, outside = tmp_path / "data", tmp_path / "data-private"
    (root / "sub").mkdir(parents=True)
    (root / "sub/a.txt").write_text("inside")
    outside.mkdir()
    for name in ("a.txt", "secret.txt"):
        (outside / name).write_text("secret")
    descriptors = psutil.Process().num_fds()
    yield root
    assert psutil.Process().num_fds() <= descriptors
    left = {each.name: each.read_text() for each in outside.iterdir()}
    assert left == {"a.txt": "secret", "secret.txt": "secret"}


def read(root, path):
    return disk.read(Roots([root]), str(path))


def write(root, path, data=b"new", stop=NEVER):
    return disk.write(Roots([root]), str(path), data, stop)


def ls(root, path=".", pattern="*", depth=1):
    return [each.path for each in listing.walk(Roots([root]), str(path), pattern, depth, NEVER)]


def swap(path, make):
    path.rename(path.with_name("moved"))
    make(path)


def before(monkeypatch, function, name, act):
    """Act once, just before `os.<function>` is first called on `name`."""
    real, acts = getattr(os, function), [act]

    def late(path, *args, **kwargs):
        if path == name and acts:
            acts.pop()()
        return real(path, *args, **kwargs)

    monkeypatch.setattr(os, function, late)
    return acts


async def test_the_tools_through_the_bus(rig):
    first, second = rig.folder / "release", rig.folder / "more"
    first.mkdir()
    second.mkdir()
    (rig.folder / "current").symlink_to("release")
    (second / "dot.png").write_bytes(PNG)
    rig.config("""
        builtin.files.roots = ["current", "more"]
        callers.agent = { tokens = ["agent-token-0123456789"], roles = ["all"], grants = ["*"] }
        callers.guest = { tokens = ["guest-token-0123456789"], roles = ["all"] }
        roles.all = { tools = ["*"], max_risk = 3 }
    """)
    rig.start("worker", "builtin", *rig.options)
    bridge = rig.bridge(token="agent-token-0123456789")
    await bridge.offers("read_file", "list_files", "write_file")

    path, body = "季度 报告/第 1 页.txt", "你好\r\nworld\n"
    arguments = {"path": path, "content": body}
    guest = {"Authorization": "Bearer guest-token-0123456789"}
    assert "approv" in text(await bridge.call("write_file", arguments, headers=guest))
    assert not any(first.iterdir())
    assert text(await bridge.call("write_file", arguments)) == f"Created {path} (14 bytes)."
    assert (first / path).read_bytes() == body.encode()
    for spelling in (path, rig.folder / "current" / path, first / path):
        assert text(await bridge.call("read_file", {"path": str(spelling)})) == body
    cut = text(await bridge.call("read_file", {"path": path, "max_chars": 5}))
    assert cut == "你好\r\n\n[Cut at character 4 of 10. Call again with offset=4 for the rest.]"
    assert text(await bridge.call("read_file", {"path": path, "offset": 4})) == "world\n"

    async def listed(**arguments):
        return (await bridge.call("list_files", arguments))["structuredContent"]

    assert await listed(depth=2, limit=1) == {
        "entries": [{"path": "季度 报告", "kind": "folder"}],
        "roots": [str(first), str(second)],
        "note": "The list was cut. Call again with offset=1 for the rest.",
    }
    os.utime(first / path, (0, 86400))
    last = await listed(depth=2, limit=1, offset=1)
    entry = {"path": path, "kind": "file", "size": 14, "modified": "1970-01-02T00:00:00Z"}
    assert (last["entries"], last.get("note")) == ([entry], None)
    (entry,) = (await listed(path=str(second)))["entries"]
    (image,) = (await bridge.call("read_file", {"path": entry["path"]}))["content"]
    assert (image["mimeType"], base64.b64decode(image["data"])) == ("image/png", PNG)

    for tool, arguments, kind, advice in [
        ("read_file", {"path": "../toolbus.toml"}, "permission", f"inside {first} or {second}"),
        ("list_files", {"path": ".."}, "permission", "outside the roots"),
        ("write_file", {"path": "../x", "content": ""}, "permission", "outside the roots"),
        ("read_file", {"path": "nothing"}, "not_found", "Use list_files"),
        ("read_file", {"path": "."}, None, "is a folder"),
        ("list_files", {"pattern": "**/*.txt"}, None, "raise `depth`"),
        ("read_file", {"path": path, "encoding": "punycode"}, "validation", "encoding"),
    ]:
        result = await bridge.call(tool, arguments)
        assert (result["isError"], error_kind(result)) == (True, kind)
        assert advice in text(result)


def load(root, section):
    (file := root.parent / "toolbus.toml").write_text(f"[builtin.files]\n{section}")
    (tools,) = builtin.toolsets(Config.load(file))
    return {tool.name: tool.declared["risk"] for tool in tools_of(tools)}


def test_the_risks_and_the_read_only_switch(root):
    assert load(root, 'roots = "data"') == {"read_file": 2, "list_files": 2, "write_file": 3}
    assert load(root, 'roots = ["data"]\nread_only = true') == {"read_file": 2, "list_files": 2}


@pytest.mark.parametrize(
    ("section", "advice"),
    [
        ("", "name the folders"),
        ("roots = []", "name the folders"),
        ('roots = [""]', "must be a string"),
        ('roots = ["data", "gone"]', "cannot use the root 'gone'"),
        ('roots = ["data/sub/a.txt"]', "is not a folder"),
    ],
)
def test_a_mistake_in_the_section_stops_the_start(root, section, advice):
    with pytest.raises(SetupError, match=advice):
        load(root, section)


@pytest.mark.parametrize("use", [read, write, ls])
def test_no_path_leads_out(root, use):
    outside = root.with_name("data-private")
    (root / "file").symlink_to(outside / "a.txt")
    (root / "folder").symlink_to("../data-private")
    (root / "dangling").symlink_to(outside / "new.txt")
    (root / "chain").symlink_to("file")
    (root / "loop").symlink_to("loop")
    for path in [
        *(outside / "a.txt", outside / "no/such", "../data-private/a.txt", "sub/../../x"),
        *("file", "folder", "folder/a.txt", "folder/new/x", "folder/../x", "dangling", "chain"),
        *("loop", "loop/x", "loop/../folder/a.txt", "missing/../folder/a.txt"),
    ]:
        with pytest.raises(PermissionDeniedError, match=re.escape(f"Use a path inside {root}.")):
            use(root, path)


def test_paths_that_stay_inside_work(root):
    (root / "relative").symlink_to("sub/a.txt")
    (root / "absolute").symlink_to(root / "sub")
    (root / "around").symlink_to("../data/sub")
    for path in ["relative", "absolute/a.txt", "around/a.txt", "./sub//../sub/a.txt"]:
        assert write(root, path, path.encode())
        assert read(root, path) == (root / "sub/a.txt").read_bytes() == path.encode()
    assert (root / "relative").is_symlink()
    assert ls(root, "absolute") == ["sub/a.txt"]
    for name in ["..a", "a..b", ".env", "~$a.docx", "-rf", "a\\b", "50% *\n", "n" * 255]:
        assert not write(root, name)
        assert read(root, name) == (root / name).read_bytes() == b"new"


@pytest.mark.parametrize(("use", "path"), [(read, "sub/a.txt"), (write, "sub/a.txt"), (ls, "sub")])
def test_a_folder_swapped_for_a_link_after_the_check(root, monkeypatch, use, path):
    link = lambda sub: sub.symlink_to("../data-private")  # noqa: E731
    before(monkeypatch, "open", "sub", lambda: swap(root / "sub", link))
    with pytest.raises(PermissionDeniedError, match="just changed"):
        use(root, path)


def test_an_inner_root_cannot_be_swapped_through_its_parent(root, monkeypatch):
    (inner := root / "sub/data-private").mkdir()
    check = Roots._locate

    def check_then_swap(*args):
        found = check(*args)
        swap(root / "sub", lambda sub: sub.symlink_to(".."))
        return found

    monkeypatch.setattr(Roots, "_locate", check_then_swap)
    with pytest.raises(PermissionDeniedError):
        disk.read(Roots([inner, root]), "a.txt")


@pytest.mark.parametrize("make", [lambda a: a.symlink_to("../../data-private/a.txt"), os.mkfifo])
def test_a_file_swapped_just_before_it_is_opened(root, monkeypatch, make):
    before(monkeypatch, "open", "a.txt", lambda: swap(root / "sub/a.txt", make))
    with pytest.raises(PermissionDeniedError):
        read(root, "sub/a.txt")


def test_a_link_swapped_in_just_before_the_rename_is_replaced(root, monkeypatch):
    file = root / "sub/a.txt"
    link = lambda a: a.symlink_to("../../data-private/a.txt")  # noqa: E731
    monkeypatch.setattr(disk, "_inherit", lambda *_: swap(file, link))
    write(root, file)
    assert (root / "sub/moved").exists()
    assert (file.is_symlink(), file.read_text()) == (False, "new")


def test_a_subfolder_swapped_during_a_listing_is_left_out(root):
    entries = listing.walk(Roots([root]), ".", "*", 2, NEVER)
    assert next(entries).path == "sub"
    swap(root / "sub", lambda sub: sub.symlink_to("../data-private"))
    assert [(each.path, "left out" in each.problem) for each in entries] == [("sub", True)]


def test_racing_against_a_link_that_comes_and_goes(root):
    (root / "link").symlink_to("../data-private")
    done, seen = threading.Event(), set()

    def flip():
        while not done.is_set():
            for name in ("sub", "link"):
                try:
                    (root / name).rename(root / "racing")
                    (root / "racing").rename(root / name)
                except OSError:  # A write found no folder, and made one.
                    (root / "racing").rename(root / f"made-{os.urandom(8).hex()}")

    flipper = threading.Thread(target=flip)
    flipper.start()
    try:
        for turn in range(20_000):
            try:
                seen.add(read(root, "racing/a.txt"))
                seen.update(ls(root, "racing", "secret*"))
                write(root, "racing/a.txt", b"inside")
            except PermissionDeniedError:
                seen.add("refused")
            except (NotFoundError, ToolError):
                pass
            if turn >= 1000 and len(seen) > 1:
                break
    finally:
        done.set()
        flipper.join()
    assert seen == {b"inside", "refused"}


@pytest.mark.parametrize("use", [read, write])
def test_special_files_are_not_even_opened(root, monkeypatch, use):
    os.mkfifo(root / "fifo")
    monkeypatch.chdir(root)
    with socket.socket(socket.AF_UNIX) as server:
        server.bind("socket")
    for name in ("fifo", "socket"):
        before(monkeypatch, "open", name, lambda: pytest.fail("It was opened."))
        with pytest.raises(PermissionDeniedError, match="Only regular files"):
            use(root, name)


def test_a_device_is_refused():
    ours, terminal = os.openpty()
    try:
        device = Path(os.ttyname(terminal))
        with pytest.raises(PermissionDeniedError, match="Only regular files"):
            read(device.parent, device.name)
    finally:
        os.close(ours)
        os.close(terminal)


def test_the_size_limit(root):
    write(root, "big", bytes(disk.MAX_BYTES))
    assert len(read(root, "big")) == 10 * 2**20
    os.truncate(root / "big", disk.MAX_BYTES + 1)
    with pytest.raises(PermissionDeniedError, match="up to 10 MB"):
        read(root, "big")
    with pytest.raises(PermissionDeniedError, match="up to 10 MB"):
        write(root, "new/big", bytes(disk.MAX_BYTES + 1))
    assert not (root / "new").exists()


def test_mistakes_that_a_model_can_correct(root):
    for use, path, advice in [
        (write, "sub", "is a folder"),
        (write, root, "is a folder"),
        (write, "new/", "names a folder"),
        (write, "sub/a.txt/b", "Not a directory"),
        (ls, "sub/a.txt", "Not a directory"),
        (read, "a\0b", "NUL"),
        (write, "n" * 256, "too long"),
    ]:
        with pytest.raises(ToolError, match=advice):
            use(root, path)
    assert ls(root, depth=9) == ["sub", "sub/a.txt"]


def test_a_write_replaces_at_once_and_keeps_mode_and_owner(root):
    file = root / "sub/a.txt"
    if os.geteuid() == 0:
        os.chown(file, 1234, 5678)
    file.chmod(0o4750)
    old = file.stat()
    with file.open() as reader:
        write(root, file)
        assert (reader.read(), file.read_text()) == ("inside", "new")
    new = file.stat()
    assert (stat.S_IMODE(new.st_mode), new.st_uid, new.st_gid) == (0o750, old.st_uid, old.st_gid)
    write(root, "a/b/fresh")
    (root / "usual").touch()
    assert (root / "a/b/fresh").stat().st_mode == (root / "usual").stat().st_mode
    file.chmod(0o444)
    with pytest.raises(PermissionDeniedError, match="write-protected"):
        write(root, file)


@pytest.mark.parametrize(("code", "kind"), [(errno.ENOSPC, ToolError), (errno.EIO, TransientError)])
def test_a_failed_write_leaves_the_old_file_and_no_draft(root, monkeypatch, code, kind):
    def fail(_):
        raise OSError(code, os.strerror(code))

    monkeypatch.setattr(os, "fsync", fail)
    with pytest.raises(kind, match=os.strerror(code)):
        write(root, "sub/a.txt")
    assert (ls(root, "sub"), read(root, "sub/a.txt")) == (["sub/a.txt"], b"inside")


async def test_a_cancelled_call_stops_its_work(root, monkeypatch):
    syncing, ended = threading.Event(), threading.Event()

    def work(stop):
        monkeypatch.setattr(os, "fsync", lambda _: (syncing.set(), stop.wait(30)))
        with pytest.raises(ToolError, match="stopped"):
            write(root, "sub/a.txt", stop=stop)
        assert list(listing.walk(Roots([root]), ".", "*", 9, stop)) == []
        ended.set()

    call = asyncio.ensure_future(_stoppable(work))
    await wait_for(syncing.is_set)
    call.cancel()
    await wait_for(ended.is_set)
    assert (ls(root, "sub"), read(root, "sub/a.txt")) == (["sub/a.txt"], b"inside")


def test_a_listing_is_sorted_filtered_and_follows_no_link(root):
    write(root, "sub/deep/b.txt")
    (root / "out").symlink_to("../data-private")
    os.mkfifo(root / "fifo")
    kinds = [(each.path, each.kind) for each in listing.walk(Roots([root]), ".", "*", 1, NEVER)]
    assert kinds == [("fifo", "other"), ("out", "link"), ("sub", "folder")]
    assert ls(root, pattern="*.txt", depth=2) == ["sub/a.txt"]
    assert ls(root, pattern="*.txt", depth=3) == ["sub/a.txt", "sub/deep/b.txt"]


def test_a_name_that_is_not_utf8_can_be_listed_and_read(root):
    (root / os.fsdecode(b"sub/caf\xe9")).write_text("latin")
    (root / r"sub/caf\xe9").write_text("look-alike")
    found = {path: read(root, path) for path in ls(root, "sub", "caf*")}
    assert found == {r"sub/caf\xe9": b"latin", r"sub/caf\x5cxe9": b"look-alike"}


@settings(derandomize=True, database=None, deadline=None)
@given(st.lists(st.sampled_from([b"\\", b"x", b"5c", b"e9", b"\\x", b"\xe9", b"\xc3", b"\xa9"])))
def test_every_name_has_a_spelling_that_leads_back_to_it(parts):
    name = os.fsdecode(b"".join(parts))
    assert names.meant(names.spelled(name)) == name


def test_encodings():
    for encoding in ("utf-8", "utf-8-sig", "utf-16"):
        assert content.decode(content.encode("é 中\r\n", encoding), "utf-8") == "é 中\r\n"
    assert content.decode("中文".encode("gbk"), "gb18030") == "中文"
    assert content.decode(b"", "utf-8") == ""
    assert content.decode(b"GIF89a is a format", "utf-8") == "GIF89a is a format"
    assert content.decode(b"\xff\xd8\xff\xe0", "utf-8") == Image(b"\xff\xd8\xff\xe0", "image/jpeg")
    assert content.encode(content.decode(PNG, "base64") + "\n", "base64") == PNG
    for data in (b"caf\xe9", b"a\0b"):
        with pytest.raises(ToolError, match=r"not utf-8 text.*`encoding`"):
            content.decode(data, "utf-8")
    for encoding in ("cp1252", "base64"):
        with pytest.raises(ToolError, match="Nothing was written"):
            content.encode("中文", encoding)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be"])
def test_a_replaced_file_gets_one_mark(encoding):
    old = "\ufeffold".encode(encoding)
    assert content.encode_like(old, "\ufeffnew") == "\ufeffnew".encode(encoding)


def test_a_named_encoding_overrules_a_mark():
    assert content.decode(b"\xef\xbb\xbfcaf\xe9", "cp1252") == "ï»¿café"
    assert content.decode(b"\xff\xfeab", "latin-1") == "ÿþab"


async def test_an_edit_keeps_the_encoding_unless_another_is_named(rig):
    (folder := rig.folder / "data").mkdir()
    rig.config('builtin.files.roots = ["data"]\ntools."*_file".risk = 1')
    rig.start("worker", "builtin", *rig.options)
    bridge, file = await rig.bridge().offers("read_file", "write_file"), folder / "a.csv"

    async def append(**more):
        old = text(await bridge.call("read_file", {"path": "a.csv", **more}))
        return await bridge.call("write_file", {"path": "a.csv", "content": f"{old}€\r\n"})

    for encoding in ("utf-8", "utf-16-le", "utf-16-be"):
        file.write_bytes("\ufeffé\r\n".encode(encoding))
        await append()
        assert file.read_bytes() == "\ufeffé\r\n€\r\n".encode(encoding)
    file.write_bytes(b"caf\xe9")
    assert "Give the `encoding` that you read it with" in text(await append(encoding="cp1252"))
    assert file.read_bytes() == b"caf\xe9"
    await bridge.call("write_file", {"path": "a.csv", "content": "é", "encoding": "utf-8"})
    assert file.read_bytes() == "é".encode()


@settings(derandomize=True, database=None, deadline=None)
@given(st.text("a中\r\n"), st.integers(1, 9))
def test_pages_add_up_to_the_text(whole, size):
    joined, offset = "", 0
    while cut := re.search(r"\n\[Cut.*offset=(\d+).*", content.page_of(whole, offset, size)):
        assert 0 < cut.start() <= size
        joined, offset = joined + cut.string[: cut.start()], int(cut[1])
    assert joined + content.page_of(whole, offset, size) == whole
    with pytest.raises(ToolError, match="past the end"):
        content.page_of(whole, len(whole) + 1, size)


def test_a_missing_file_says_where_a_relative_path_starts(root):
    with pytest.raises(NotFoundError, match=re.escape(f"starts in {root}.")):
        read(root, "data/sub/a.txt")


@pytest.fixture
def project(tmp_path):
    (tmp_path / "sub").mkdir()
    (tmp_path / "sub/a.txt").write_text("inside")
    return tmp_path


def served(toolbus, folder, settings):
    (config := folder / "prod.toml").write_text(f"[builtin.files]\n{settings}")
    granted = 'callers.a = { tokens = ["a-token-for-the-file-tests"], grants = ["*_file*"] }'
    return toolbus(*builtin.toolsets(Config.load(config)), config=granted)


def test_credentials_and_hooks_in_a_root_are_off_limits(toolbus, project):
    private = [".env", "sub/.ENV.local", ".git/config", ".toolbus/keys", "toolbus.toml", "mcp.json"]
    for name in [*private, ".gitignore", ".env.example"]:
        (project / name).parent.mkdir(exist_ok=True)
        (project / name).write_text("kept")
    (project / "link").symlink_to(".git")
    bus = served(toolbus, project, 'roots = ["."]')
    for path in [*private, "prod.toml", "link/config", ".git/hooks/pre-commit"]:
        assert bus.call("read_file", path=path).error_kind == "permission", path
        assert bus.call("write_file", path=path, content="").error_kind == "permission", path
    assert {(project / name).read_text() for name in private} == {"kept"}
    assert not (project / ".git/hooks").exists()
    listed = [each["path"] for each in bus.call("list_files", depth=3).structured["entries"]]
    assert listed == [".env.example", ".gitignore", "link", "sub", "sub/a.txt"]
    assert bus.call("read_file", path=".env.example").text == "kept"


@pytest.mark.parametrize("settings", ['roots = [".", ".git"]', 'roots = ["."]\ndeny = ["*.txt"]'])
def test_what_is_off_limits_can_be_chosen(toolbus, project, settings):
    (project / ".git").mkdir()
    (project / ".git/config").write_text("kept")
    bus = served(toolbus, project, settings)
    assert bus.call("read_file", path=".git/config").text == "kept"
    assert bus.call("read_file", path="sub/a.txt").is_error == ("deny" in settings)


def test_a_replaced_file_keeps_its_access_list(root):
    """Its mode alone would give the whole group what the list gives to one user."""
    name, nobody = "system.posix_acl_access", 2**32 - 1
    entries = [(1, 6, nobody), (2, 6, 1234), (4, 0, nobody), (16, 6, nobody), (32, 0, nobody)]
    acl = struct.pack("<I", 2) + b"".join(struct.pack("<HHI", *each) for each in entries)
    (root / "sub/plain.txt").write_text("old")
    os.setxattr(root / "sub/a.txt", name, acl)
    os.setxattr(root / "sub", "system.posix_acl_default", acl)
    os.setxattr(root / "sub/a.txt", "user.label", b"private")
    write(root, "sub/a.txt")
    write(root, "sub/plain.txt")
    assert os.getxattr(root / "sub/a.txt", name) == acl
    assert os.getxattr(root / "sub/a.txt", "user.label") == b"private"
    assert name not in os.listxattr(root / "sub/plain.txt")
