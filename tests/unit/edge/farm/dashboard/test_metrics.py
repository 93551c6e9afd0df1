from prometheus_client.parser import text_string_to_metric_families

from tests.support.farm import build_alert, build_report, get_page, receive_message


def scrape_metrics(history):
    families = text_string_to_metric_families(get_page(history, "/metrics"))
    return {sample.name.removeprefix("teawatch_"): sample for family in families for sample in family.samples}


def test_metrics_report_status_and_omit_readings_of_unreachable_device(history):
    receive_message(history, "cameras/north/state", build_report(usable=True))
    receive_message(history, "health", build_report(temperature_c=51))
    receive_message(history, "alert", build_alert(1, disease='a "b"\nc', measure=3, trend="rising", unit="spots"))
    samples = scrape_metrics(history)
    assert samples["device_up"].value == 1
    assert samples["device_temperature_celsius"].value == 51
    assert samples["camera_usable"].value == 1
    assert samples["open_episodes"].value == 1
    assert samples["open_episodes"].labels["disease"] == 'a "b"\nc'
    assert samples["episode_measure"].value == 3
    assert samples["alerts_total"].value == 1

    receive_message(history, "status", b"offline")
    samples = scrape_metrics(history)
    assert samples["device_up"].value == 0
    assert samples["camera_usable"].value == 0
    assert "device_temperature_celsius" not in samples
    assert "episode_measure" not in samples
