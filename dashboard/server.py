"""Starts Streamlit."""

import contextlib
import secrets
import sys
import threading
from collections.abc import AsyncIterator
from pathlib import Path

import streamlit as st
from starlette.middleware import Middleware

import dashboard.pages  # noqa: F401  # preloaded, so that the first page does not wait for it
from bench.analysis.archive import get_archive
from bench.errors import UsageError
from bench.storage.runs import read_signatures
from dashboard.authentication import ALLOWED_HOSTS, TOKEN_PARAMETER, TokenMiddleware

ADDRESS = "127.0.0.1"
# These take precedence over the user's config.toml files and STREAMLIT_* variables.
OPTIONS = {
    "server.address": ADDRESS,
    "server.allowedHosts": list(ALLOWED_HOSTS),
    "server.enableCORS": True,
    "server.corsAllowedOrigins": [],
    "server.enableXsrfProtection": True,
    "server.xsrfCookieSameSite": "lax",
    "server.xsrfCookiePartitioned": False,
    "server.enableAgentApi": False,
    "server.enableStaticServing": False,
    "server.scriptHealthCheckEnabled": False,
    "server.baseUrlPath": "",
    "server.sslCertFile": "",
    "server.sslKeyFile": "",
    "server.headless": True,  # a browser's command line would show the token to every local user
    "server.fileWatcherType": "none",
    "global.developmentMode": False,  # it allows every origin
    "browser.serverAddress": ADDRESS,  # it is an allowed origin
    "browser.gatherUsageStats": False,
    "client.allowedOrigins": [],  # of pages that may embed the app and send it commands
    "client.toolbarMode": "viewer",
    "client.disableDataExport": True,  # Streamlit's CSV export does not escape formulas
    "logger.hideWelcomeMessage": True,  # its URL has no token
    "runner.magicEnabled": False,
    "runner.postScriptGC": False,  # a full collection after every change delays the next
}


def _preload_archive(results_directory: Path) -> None:
    with contextlib.suppress(UsageError):  # the page reports it
        get_archive(results_directory).read_cells(read_signatures(results_directory))


def run_server(results_directory: Path, port: int | None) -> None:
    threading.Thread(target=_preload_archive, args=[results_directory], daemon=True).start()
    token = secrets.token_urlsafe()

    @contextlib.asynccontextmanager
    async def print_url(_: st.App) -> AsyncIterator[None]:
        """Print the URL once the port is bound."""
        url = f"http://{ADDRESS}:{st.get_option('server.port')}/?{TOKEN_PARAMETER}={token}"
        print(f"Dashboard: {url}", flush=True)
        yield

    script = Path(__file__).with_name("app.py")
    sys.argv = [str(script), str(results_directory)]  # `App.run` passes these to the script
    app = st.App(script, lifespan=print_url, middleware=[Middleware(TokenMiddleware, token=token)])
    app.run(config=OPTIONS | ({"server.port": port} if port else {}))
