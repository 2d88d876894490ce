"""An editor for the tests: pygls's client, talking to the real command over pipes."""

import asyncio
import sys
from collections import defaultdict

from lsprotocol import types
from pygls.lsp.client import LanguageClient

EVERYTHING = types.Range(types.Position(0, 0), types.Position(10_000, 0))


class Editor:
    def __init__(self):
        self._loop = asyncio.new_event_loop()
        self._published = defaultdict(asyncio.Queue)
        self.texts, self.registrations, self.complaints, self._version = {}, [], [], 0
        self.client = client = LanguageClient("tests", "1")
        client.feature(types.TEXT_DOCUMENT_PUBLISH_DIAGNOSTICS)(lambda p: self._published[p.uri].put_nowait(p))
        client.feature(types.CLIENT_REGISTER_CAPABILITY)(lambda p: self.registrations.extend(p.registrations))
        client.feature(types.WINDOW_SHOW_MESSAGE)(lambda p: self.complaints.append(p.message))
        self._wait(client.start_io(sys.executable, "-m", "autograd_lint", "--lsp"))
        watching = types.DidChangeWatchedFilesClientCapabilities(dynamic_registration=True)
        versioned = types.WorkspaceEditClientCapabilities(document_changes=True)
        capabilities = types.ClientCapabilities(
            types.WorkspaceClientCapabilities(did_change_watched_files=watching, workspace_edit=versioned)
        )
        self._wait(client.initialize_async(types.InitializeParams(capabilities)))
        client.initialized(types.InitializedParams())

    def _wait(self, awaitable):
        return self._loop.run_until_complete(asyncio.wait_for(awaitable, 30))

    def quit(self):
        self._wait(self.client.shutdown_async(None))
        self.client.exit(None)
        self._wait(self.client.stop())
        self._loop.close()

    def type(self, file, text):
        """Open the file with this text, or change it, and give the diagnostics that come back."""
        uri, self._version = file.as_uri(), self._version + 1
        if file in self.texts:
            document = types.VersionedTextDocumentIdentifier(self._version, uri)
            change = types.TextDocumentContentChangeWholeDocument(text)
            self.client.text_document_did_change(types.DidChangeTextDocumentParams(document, [change]))
        else:
            item = types.TextDocumentItem(uri, "python", self._version, text)
            self.client.text_document_did_open(types.DidOpenTextDocumentParams(item))
        self.texts[file] = text
        while (published := self._wait(self._published[uri].get())).version != self._version:
            pass
        return list(published.diagnostics)

    def next_codes(self, file):
        return [diagnostic.code for diagnostic in self._wait(self._published[file.as_uri()].get()).diagnostics]

    def close(self, file):
        del self.texts[file]
        self.client.text_document_did_close(types.DidCloseTextDocumentParams(_named(file)))

    def saw_on_disk(self, file):
        event = types.FileEvent(file.as_uri(), types.FileChangeType.Changed)
        self.client.workspace_did_change_watched_files(types.DidChangeWatchedFilesParams([event]))

    def actions(self, file, only=None):
        params = types.CodeActionParams(_named(file), EVERYTHING, types.CodeActionContext([], only))
        return list(self._wait(self.client.text_document_code_action_async(params)))

    def hover(self, file, line, character):
        params = types.HoverParams(_named(file), types.Position(line, character))
        hover = self._wait(self.client.text_document_hover_async(params))
        return hover and hover.contents.value

    def with_hints(self, file):
        hints = self._wait(self.client.text_document_inlay_hint_async(types.InlayHintParams(_named(file), EVERYTHING)))
        edits = [types.TextEdit(types.Range(hint.position, hint.position), f"{hint.label} ") for hint in hints]
        return _edited(self.texts[file], edits)

    def after(self, action, file):
        (change,) = action.edit.document_changes
        assert (change.text_document.uri, change.text_document.version) == (file.as_uri(), self._version)
        return _edited(self.texts[file], change.edits)


def _named(file):
    return types.TextDocumentIdentifier(file.as_uri())


def _edited(text, edits):
    """Positions count UTF-16 units."""
    lines = [(line + "\n").encode("utf-16-le") for line in text.split("\n")]
    data = text.encode("utf-16-le")
    for edit in sorted(edits, key=lambda edit: edit.range.start, reverse=True):
        start, end = (len(b"".join(lines[: p.line])) + 2 * p.character for p in (edit.range.start, edit.range.end))
        data = data[:start] + edit.new_text.encode("utf-16-le") + data[end:]
    return data.decode("utf-16-le")
