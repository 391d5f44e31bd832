"""The one place that names it. To ask the installed package's metadata would slow every start."""

VERSION = "0.1.0"
