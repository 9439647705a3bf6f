"""Sphinx settings for the manual."""

import linstat

project = "linstat"
release = linstat.__version__

extensions = [
    "sphinx.ext.autodoc",
    "sphinx.ext.napoleon",
    "matplotlib.sphinxext.plot_directive",
    "myst_nb",
]
exclude_patterns = ["_build", "**/.ipynb_checkpoints"]
default_role = "code"

autodoc_default_options = {
    "members": True,
    "inherited-members": "BaseException",
    # scikit-learn adds these to its subclasses, with links into its own manual.
    "exclude-members": "set_fit_request, set_score_request",
}
autodoc_typehints = "none"
napoleon_google_docstring = False
napoleon_use_rtype = False

plot_include_source = True
plot_html_show_source_link = False
plot_html_show_formats = False
plot_formats = [("png", 90)]

myst_enable_extensions = ["dollarmath"]
nb_execution_mode = "force"
nb_execution_raise_on_error = True
nb_execution_timeout = 300

html_theme = "furo"
html_title = f"linstat {release}"
html_copy_source = False
html_show_copyright = False
html_static_path = ["_static"]
html_css_files = ["outputs.css"]
