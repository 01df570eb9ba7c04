"""Reads a report as a test needs to, without a browser."""

import base64
import io
import json
import zlib
from html.parser import HTMLParser
from xml.etree import ElementTree

import numpy as np
from PIL import Image

from vlmgauge.report.rendering import Report, scripts
from vlmgauge.report.subject import Result
from vlmgauge.report.writing import subject_of

_VOID = {"meta", "link", "img", "input"}


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self._builder = ElementTree.TreeBuilder()
        source = html.decode() if isinstance(html, bytes) else html.read_text()
        self.feed(source.replace(scripts()["plotly.js"].text, ""))
        self.root = self._builder.close()

    def handle_starttag(self, tag, attributes):
        self._builder.start(tag, {name: value or "" for name, value in attributes})
        if tag in _VOID:
            self._builder.end(tag)

    def handle_endtag(self, tag):
        assert self._builder.end(tag).tag == tag

    def handle_data(self, data):
        self._builder.data(data)

    def by_id(self, name):
        return self.root.find(f".//*[@id='{name}']")

    def by_class(self, name, within=None):
        everything = (self.root if within is None else within).iter()
        return [element for element in everything if name in element.get("class", "").split()]

    def words(self, name):
        """The text of the element with that id, or of all with that class."""
        found = self.by_id(name)
        return " ".join(map(text, self.by_class(name) if found is None else [found]))

    def charts(self, label=""):
        return [
            json.loads(chart[0].text)
            for chart in self.by_class("chart")
            if chart.get("aria-label").startswith(label)
        ]

    def data(self, name):
        return json.loads(self.by_id(name).text)

    def images(self, name):
        """Those that the page's script would show in the element with that id."""
        held = self.data("previews")
        return [
            np.asarray(Image.open(io.BytesIO(base64.b64decode(preview["src"].partition(",")[2]))))
            for figure in self.by_class("shot", self.by_id(name))
            for preview in held.get(figure.get("data-address"), {}).get("previews", ())
        ]

    def item(self, item_id):
        """What the explorer shows when that item is opened."""
        held = self.data("held")
        place = json.loads(_unpacked(held["index"]))["ids"].index(item_id)
        return Page(b"<div id='item'>" + _unpacked(held["items"][place]) + b"</div>")


def _unpacked(packed):
    return zlib.decompress(base64.b64decode(packed))


def text(element):
    return " ".join(" ".join(element.itertext()).split())


def page_of(predictions, baseline=None, **options):
    subject = subject_of(Result(predictions), baseline and Result(baseline), **options)
    return Page(Report(subject).file())
