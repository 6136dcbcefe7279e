"""Code for tests of the control plane alone, which never runs it."""

import hashlib
import io
import tarfile


def archive(*members):
    content = io.BytesIO()
    with tarfile.open(fileobj=content, mode="w") as tar:
        for name, kind in members or [("train.py", tarfile.REGTYPE)]:
            member = tarfile.TarInfo(name)
            member.type, member.linkname = kind, "/etc" * (kind != tarfile.REGTYPE)
            tar.addfile(member)
    return content.getvalue()


def packed(files):
    """An archive of these texts or bytes, by path."""
    content = io.BytesIO()
    with tarfile.open(fileobj=content, mode="w") as tar:
        for path, text in files.items():
            member, data = tarfile.TarInfo(path), text if isinstance(text, bytes) else text.encode()
            member.size = len(data)
            tar.addfile(member, io.BytesIO(data))
    return content.getvalue()


def may_run_code(api):
    """Gives the API's own client the right to run code."""
    api.http.headers.update(api.headers_of("coder", "admin", run_code=True))


def upload(api, content=None, status=200, **options):
    content = content or archive()
    digest = f"sha256:{hashlib.sha256(content).hexdigest()}"
    reply = api.call("PUT", f"/code/{digest}", status, content=content, **options)
    return digest if status == 200 else reply["detail"]


def script(code, **more):
    return {"method": "script", "code": code, "script": {"entry": "train.py"}} | more
