from pipeline.reporting.review import ReviewFilters, ReviewService


def test_page_defaults_to_configured_scorers(text_project):
    text_project.add("gate/a.mp4")
    text_project.run('run.scorers=["text", "combined"]', 'combined.signals=["text"]')
    for option, selected, expected in (
        (None, "", "text"),
        (None, "combined", "combined"),
        ("combined", "", "combined"),
    ):
        page = ReviewService(text_project.get_context(), option).build_page(
            ReviewFilters(scorer=selected)
        )
        assert [card["scorer"] for card in page["cards"]] == [expected]
        assert page["overview"]["events"] == 1
