"""A server on loopback that answers huggingface_hub's reads from OWNER/MODEL folders."""

import contextlib
import hashlib
import http.server
import json
import threading
from urllib.parse import unquote, urlsplit

COMMIT = "c" * 40


class _Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        parts = unquote(urlsplit(self.path).path).strip("/").split("/")
        is_api = parts[0] == "api"
        owner, model, *rest = [*(parts[2:] if is_api else parts), "", ""]
        folder = self.server.root / owner / model
        if not model or not folder.is_dir():
            return self.answer(b"{}", 404, {"X-Error-Code": "RepoNotFound"})
        files = {
            str(f.relative_to(folder)): f.read_bytes() for f in folder.rglob("*") if f.is_file()
        }
        if not is_api:
            name = "/".join(rest[2:-2])
            self.server.downloaded.add(name)
            tag = hashlib.sha1(files[name]).hexdigest()
            return self.answer(files[name], 200, {"X-Repo-Commit": COMMIT, "ETag": f'"{tag}"'})
        if rest[0] == "tree":
            answer = [
                {
                    "type": "file",
                    "path": name,
                    "size": len(data),
                    "oid": hashlib.sha1(data).hexdigest(),
                }
                for name, data in files.items()
            ]
        else:
            siblings = [{"rfilename": name} for name in files]
            answer = {"id": f"{owner}/{model}", "sha": COMMIT, "siblings": siblings}
        return self.answer(json.dumps(answer).encode(), 200, {})

    do_HEAD = do_GET

    def answer(self, body, status, headers):
        self.send_response(status)
        for name, value in (headers | {"Content-Length": len(body)}).items():
            self.send_header(name, str(value))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    def log_message(self, *arguments):
        pass


@contextlib.contextmanager
def serving_hub(root):
    """The server has `url`, and the names of the files that were `downloaded`."""
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
        server.root, server.downloaded = root, set()
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
