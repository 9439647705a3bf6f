"""Sphinx settings for the manual."""

import sys
from pathlib import Path

import linstat

sys.path.append(str(Path(__file__).parent))

project = "linstat"
release = linstat.__version__

extensions = [
    "sphinx.ext.autodoc",
    "sphinx.ext.autosummary",
    "sphinx.ext.napoleon",
    "matplotlib.sphinxext.plot_directive",
    "myst_nb",
    "mathml",
    "reference_pages",
]
exclude_patterns = ["_build", "**/.ipynb_checkpoints"]
default_role = "code"

add_module_names = False
autodoc_typehints = "none"
autosummary_generate = False
napoleon_google_docstring = False
napoleon_use_param = False
napoleon_use_rtype = False
toc_object_entries_show_parents = "hide"

plot_include_source = True
plot_html_show_source_link = False
plot_html_show_formats = False
plot_formats = [("png", 90)]

myst_enable_extensions = ["dollarmath"]
# The notebooks hold their outputs, and the tests run them.
nb_execution_mode = "off"

html_math_renderer = "mathml"
html_theme = "furo"
html_title = f"linstat {release}"
html_copy_source = False
html_show_copyright = False
html_static_path = ["_static"]
html_css_files = ["outputs.css"]
