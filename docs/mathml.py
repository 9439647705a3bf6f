"""Writes formulas as MathML, so that the manual needs no script and no network to show them."""

import re

from docutils import nodes
from docutils.utils.math.latex2mathml import tex2mathml


def convert(node, as_block=False):
    # Unless it is in a group with something, an accented letter gets its subscript beneath it.
    tex = re.sub(r"\\(?:hat|bar|tilde) ?(?:\\[A-Za-z]+|[A-Za-z])", r"{\g<0>{}}", node.astext())
    return tex2mathml(tex, as_block=as_block)


def inline(writer, node):
    writer.body.append(convert(node))
    raise nodes.SkipNode


def block(writer, node):
    writer.body.append(f'<div class="formula">{convert(node, as_block=True)}</div>')
    raise nodes.SkipNode


def setup(app):
    app.add_html_math_renderer("mathml", (inline, None), (block, None))
    return {"parallel_read_safe": True, "parallel_write_safe": True}
