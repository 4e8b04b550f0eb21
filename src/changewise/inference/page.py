"""The server of `changewise serve`, which keeps its page on this machine."""

from collections.abc import Awaitable, Callable
from typing import Any

import gradio as gr
from starlette.middleware import Middleware
from starlette.middleware.base import BaseHTTPMiddleware
from starlette.middleware.trustedhost import TrustedHostMiddleware

from changewise.errors import ChangewiseError
from changewise.inference.form import build
from changewise.inference.model import Model
from changewise.reports.page import fill

HOST = "127.0.0.1"

#: Gradio's own page links to fonts and scripts on other hosts. This stops a browser fetching them.
_POLICY = "default-src 'self' 'unsafe-inline' 'unsafe-eval' data: blob:"


def launch(model: Model, port: int, megabytes: int, **reading: Any) -> gr.Blocks:
    """Start serving in the background. `close()` on what it gives stops that."""
    page = build(model, reading)
    guards = [
        # Another site could point its own name at this address, and so reach the page.
        Middleware(TrustedHostMiddleware, allowed_hosts=[HOST, "localhost"]),
        Middleware(BaseHTTPMiddleware, dispatch=_keep_local),
    ]
    try:
        page.launch(
            server_name=HOST,
            server_port=port or None,  # Gradio then looks for a free one.
            share=False,
            max_file_size=f"{megabytes}mb",
            theme=gr.themes.Default(font=["system-ui", "sans-serif"], font_mono=["monospace"]),
            css=fill("serve.css", {}),
            head=f"<script>{fill('serve.js', {})}</script>",
            footer_links=[],
            ssr_mode=False,
            mcp_server=False,
            enable_monitoring=False,
            app_kwargs={"middleware": guards},
            prevent_thread_lock=True,
            quiet=True,
        )
    except OSError as error:
        raise ChangewiseError(f"Port {port} is in use. Choose another with --port.") from error
    return page


async def _keep_local(request: Any, respond: Callable[[Any], Awaitable[Any]]) -> Any:
    response = await respond(request)
    response.headers["Content-Security-Policy"] = _POLICY
    return response
