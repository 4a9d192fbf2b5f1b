"""Reading pages without a browser."""

import html
import re

from eventflow.ui.history_index import HistoryIndex
from eventflow.ui.server import create_app


def admitted(history):
    client = create_app(HistoryIndex(history), "secret").test_client()
    client.get("/?token=secret")
    return client


def words_in(page):
    return html.unescape(re.sub(r"<style>.*?</style>|<[^>]+>", "", page, flags=re.DOTALL))


def commands_in(page):
    return [words_in(code) for code in re.findall(r'<div class="command">.*?</span><code>(.*?)</code>', page)]
