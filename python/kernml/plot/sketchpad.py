"""Drawing a dataset with the mouse."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.backend_bases import MouseButton

from kernml.data import Dataset, dataset
from kernml.plot.canvas import axes, class_colours

_HELP = "Left click: class 1.  Right click: class -1.\nBackspace: undo.  Enter: done."


class Sketchpad:
    """Axes that turn clicks into rows, without blocking: read `data` at any time.

    In a notebook it needs an interactive backend, such as `%matplotlib widget`.
    """

    def __init__(self, *, ax: Axes | None = None) -> None:
        self.ax = axes(ax, "sketch", (5, 5))
        if ax is None:
            self.ax.set(xlim=(-1, 1), ylim=(-1, 1), aspect="equal", xlabel="x", ylabel="y")
        self.ax.set_autoscale_on(False)
        self.ax.set_title(_HELP, fontsize="medium")
        self._points: list[tuple[float, float, int]] = []
        self._marks = {
            label: self.ax.plot([], [], "o", color=colour, label=str(label))[0]
            for label, colour in zip((-1, 1), class_colours(2), strict=True)
        }
        self.ax.legend(loc="upper right")
        # A canvas holds a bound method only weakly, and a function strongly.
        self.ax.figure.canvas.mpl_connect("button_press_event", lambda event: self._click(event))
        self.ax.figure.canvas.mpl_connect("key_press_event", lambda event: self._press(event))

    @property
    def data(self) -> Dataset:
        """The points so far: features `x` and `y`, and a target of 1 or -1."""
        points = np.array(self._points).reshape(-1, 3)
        return dataset(points[:, :2], features=["x", "y"], target=points[:, 2].astype(np.int64))

    def _click(self, event: Any) -> None:
        panning = self.ax.figure.canvas.widgetlock.locked()
        if event.inaxes is self.ax and not panning and event.button != MouseButton.MIDDLE:
            first = event.button == MouseButton.LEFT and "shift" not in event.modifiers
            self._points.append((event.xdata, event.ydata, 1 if first else -1))
            self._redraw()

    def _press(self, event: Any) -> None:
        if event.key == "backspace":
            del self._points[-1:]
            self._redraw()
        elif event.key == "enter":
            from matplotlib import pyplot

            pyplot.close(self.ax.figure.canvas.figure)

    def _redraw(self) -> None:
        points = np.array(self._points).reshape(-1, 3)
        for label, marks in self._marks.items():
            marks.set_data(*points[points[:, 2] == label, :2].T)
        self.ax.figure.canvas.draw_idle()


def sketch(*, ax: Axes | None = None) -> Dataset:
    """Opens a window for clicking points of two classes, and gives them when it is closed.

    A left click adds class 1, and a right click (or shift and click) class -1. Backspace takes the
    last point back, and Enter closes the window.
    """
    from matplotlib import pyplot

    pad = Sketchpad(ax=ax)
    pyplot.show(block=True)
    if not len(data := pad.data):
        raise ValueError(
            f"plot.sketch: no point was clicked. If no window opened, the backend "
            f"{pyplot.get_backend()!r} has none; in a notebook, use `%matplotlib widget`, then "
            "`pad = km.plot.Sketchpad()` and `pad.data`"
        )
    return data
