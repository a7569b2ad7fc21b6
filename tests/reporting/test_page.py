from nonresponse.reporting.page import render_note


def test_option_is_kept_on_one_line_and_other_text_stays_text():
    markup = render_note("<b>Use --base-weight, not a--b")
    assert '&lt;b&gt;Use <span class="option">--base-weight</span>, not a--b' in markup
