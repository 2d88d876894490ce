"""This module handles the protocol's messages, and decides when to check which file."""

import asyncio
import gc
import os
from importlib import import_module

from lsprotocol import types
from pygls.lsp.server import LanguageServer
from pygls.uris import to_fs_path

from autograd_lint import __version__, settings, static
from autograd_lint.linting.documents import Document
from autograd_lint.lsp.buffers import Buffer, Buffers
from autograd_lint.lsp.views import FIX_ALL, SOURCE, View

# Long enough to read the edits that arrived during a check, so that only the last of them is checked.
_PAUSE_SECONDS = 0.005


class Server(LanguageServer):
    """The Server checks every open file again after each edit, and publishes the diagnostics that changed."""

    def __init__(self) -> None:
        # Whole texts: pygls also breaks lines at a form feed, and would misplace a partial edit after one.
        super().__init__(SOURCE, __version__, text_document_sync_kind=types.TextDocumentSyncKind.Full)
        self.buffers = Buffers()
        self.is_shut_down = False
        self._pending: asyncio.Task[None] | None = None

    def edit(self, uri: str, version: int, text: str) -> None:
        path = to_fs_path(uri) or os.path.join(self.workspace.root_path or "", "untitled.py")
        # The latest edit comes last, and is checked first.
        self.buffers.pop(uri, None)
        self.buffers[uri] = Buffer(uri, os.path.abspath(path), version, Document(text))
        self.check_soon()

    def check_soon(self) -> None:
        if self._pending:
            self._pending.cancel()
        self._pending = asyncio.create_task(self._check_all())

    async def _check_all(self) -> None:
        # Any change starts this again, so one view of the project serves all the files.
        project, hints_changed = self.buffers.project(), False
        for buffer in reversed(list(self.buffers.values())):
            await asyncio.sleep(_PAUSE_SECONDS)
            was_checked = buffer.report is not None
            try:
                hints_changed |= self.check(buffer, project) and was_checked
            except Exception as error:
                message = f"{buffer.path} was not checked: this is a bug in autograd-lint ({error!r})"
                self.window_show_message(types.ShowMessageParams(types.MessageType.Error, message))
        workspace = self.client_capabilities.workspace
        if hints_changed and workspace and workspace.inlay_hint and workspace.inlay_hint.refresh_support:
            self.workspace_inlay_hint_refresh(None)
        # The command collects seldom. Here the trees of old texts would pile up.
        await asyncio.sleep(_PAUSE_SECONDS)
        gc.collect()

    def check(self, buffer: Buffer, project: static.Project) -> bool:
        """Publish its diagnostics, if they may have changed."""
        changed = self.buffers.refresh(buffer, project)
        if changed:
            diagnostics = self.view(buffer).diagnostics()
            self.text_document_publish_diagnostics(
                types.PublishDiagnosticsParams(buffer.uri, diagnostics, buffer.version)
            )
        return changed

    def checked(self, uri: str) -> Buffer | None:
        if buffer := self.buffers.get(uri):
            self.check(buffer, self.buffers.project())
        return buffer

    def view(self, buffer: Buffer) -> View:
        workspace = self.client_capabilities.workspace
        takes_versions = bool(workspace and workspace.workspace_edit and workspace.workspace_edit.document_changes)
        return View(buffer, self.workspace.position_codec, takes_versions)


server = Server()


def serve() -> int:
    import_module("autograd_lint.static.analysis")
    # What is loaded now lives as long as the server, and need not be scanned at each collection.
    gc.freeze()
    server.start_io()
    # The protocol asks for status 1 unless `shutdown` came first.
    return 0 if server.is_shut_down else 1


@server.feature(types.INITIALIZE)
def _initialize(params: types.InitializeParams) -> None:
    server.buffers.root = server.workspace.root_path


@server.feature(types.SHUTDOWN)
def _shut_down(params: None) -> None:
    server.is_shut_down = True


@server.feature(types.INITIALIZED)
def _watch_files(params: types.InitializedParams) -> None:
    workspace = server.client_capabilities.workspace
    if workspace and workspace.did_change_watched_files and workspace.did_change_watched_files.dynamic_registration:
        watchers = [types.FileSystemWatcher(f"**/{name}") for name in ("*.py", *settings.FILE_NAMES, "*baseline*")]
        options = types.DidChangeWatchedFilesRegistrationOptions(watchers)
        registration = types.Registration(SOURCE, types.WORKSPACE_DID_CHANGE_WATCHED_FILES, options)
        server.client_register_capability(types.RegistrationParams([registration]))


@server.feature(types.TEXT_DOCUMENT_DID_OPEN)
def _opened(params: types.DidOpenTextDocumentParams) -> None:
    opened = params.text_document
    if opened.language_id == "python" or opened.uri.endswith(".py"):
        server.edit(opened.uri, opened.version, opened.text)


@server.feature(types.TEXT_DOCUMENT_DID_CHANGE)
def _changed(params: types.DidChangeTextDocumentParams) -> None:
    uri = params.text_document.uri
    if uri in server.buffers:
        server.edit(uri, params.text_document.version, server.workspace.get_text_document(uri).source)


@server.feature(types.TEXT_DOCUMENT_DID_CLOSE)
def _closed(params: types.DidCloseTextDocumentParams) -> None:
    if server.buffers.pop(params.text_document.uri, None):
        server.text_document_publish_diagnostics(types.PublishDiagnosticsParams(params.text_document.uri, []))
        server.check_soon()


@server.feature(types.TEXT_DOCUMENT_DID_SAVE)
def _saved(params: types.DidSaveTextDocumentParams) -> None:
    server.check_soon()


@server.feature(types.WORKSPACE_DID_CHANGE_WATCHED_FILES)
def _disk_changed(params: types.DidChangeWatchedFilesParams) -> None:
    server.check_soon()


@server.feature(
    types.TEXT_DOCUMENT_CODE_ACTION, types.CodeActionOptions(code_action_kinds=[types.CodeActionKind.QuickFix, FIX_ALL])
)
def _code_actions(params: types.CodeActionParams) -> list[types.CodeAction]:
    if not (buffer := server.checked(params.text_document.uri)):
        return []
    view, actions = server.view(buffer), []
    kinds = params.context.only or [types.CodeActionKind.QuickFix]
    if types.CodeActionKind.QuickFix in kinds:
        actions += view.quick_fixes(params.range)
    # It takes more checks, so only on request: editors ask for actions at each move of the cursor.
    if FIX_ALL.startswith(tuple(kinds)) and (repaired := server.buffers.repaired(buffer)):
        actions.append(view.fix_all(repaired))
    return actions


@server.feature(types.TEXT_DOCUMENT_HOVER)
def _hover(params: types.HoverParams) -> types.Hover | None:
    buffer = server.checked(params.text_document.uri)
    return server.view(buffer).hover(params.position) if buffer else None


@server.feature(types.TEXT_DOCUMENT_INLAY_HINT)
def _inlay_hints(params: types.InlayHintParams) -> list[types.InlayHint]:
    if not (buffer := server.buffers.get(params.text_document.uri)):
        return []
    view = server.view(buffer)
    return [
        types.InlayHint(
            view.position(hint.line, hint.column), f"{hint.name}:", types.InlayHintKind.Parameter, padding_right=True
        )
        for hint in server.buffers.project().hints(buffer.path, buffer.document.text)
        if params.range.start.line <= hint.line - 1 <= params.range.end.line
    ]
