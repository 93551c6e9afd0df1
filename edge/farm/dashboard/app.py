"""The dashboard's Flask application factory."""

from collections.abc import Sequence

from flask import Flask
from jinja2 import StrictUndefined

from edge.farm import formatting
from edge.farm.dashboard import forms, metrics, trend_chart, views
from edge.farm.dashboard.context import BrokerStatus, Dependencies, register_dependencies
from edge.farm.dashboard.site_map import Shape
from edge.farm.history.database import History
from edge.farm.history.events import PAGE_SIZE
from edge.utils.web import create_web_app

_TEMPLATE_FILTERS = (
    formatting.format_age,
    formatting.format_count,
    formatting.format_event_time,
    formatting.format_label,
    formatting.format_last_seen,
    formatting.format_opening_time,
    formatting.format_resolution,
    formatting.format_severity,
    formatting.format_time,
    trend_chart.build_trend_chart,
    trend_chart.format_treatment_effect,
)


def create_app(history: History, broker_status: BrokerStatus, outline: Sequence[Shape] = ()) -> Flask:
    """Return the web app for `history`, with `outline` drawn on its map. The caller adds access control."""
    app = create_web_app(__name__)
    register_dependencies(app, Dependencies(history, broker_status, outline))
    for blueprint in (views.blueprint, forms.blueprint, metrics.blueprint):
        app.register_blueprint(blueprint)
    # mypy cannot check templates, so a misspelt attribute must raise instead of rendering as empty text.
    app.jinja_env.undefined = StrictUndefined
    app.jinja_env.filters |= {function.__name__: function for function in _TEMPLATE_FILTERS}
    app.jinja_env.globals |= {
        "broker_status": broker_status,
        "page_size": PAGE_SIZE,
        "max_note_length": forms.MAX_NOTE_LENGTH,
    }
    return app
