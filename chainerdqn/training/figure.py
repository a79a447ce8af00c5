"""The figures that we return. Importing this module loads Matplotlib, which takes most of a second."""

import io

from matplotlib.figure import Figure


class InlineFigure(Figure):
    """A notebook shows a plain Figure only once pyplot has been set up, and this one always."""

    def _repr_png_(self) -> bytes:
        self.savefig(picture := io.BytesIO(), format="png")
        return picture.getvalue()
