import os

import pytest

XML = """<testsuites><testsuite name="suite">
<testcase classname="Calc" name="zero" file="calc_spec.rb"/>
<testcase classname="Calc" name="adds"><failure>wrong sum</failure></testcase>
<testcase name="later"><skipped/></testcase>
</testsuite></testsuites>"""


@pytest.mark.parametrize(
    ("command", "globs"),
    [
        ("cp made out/x.xml", []),
        ("cd out; cp ../made ./junit.xm?", []),
        ("cp made out/results", ["o*/results"]),
    ],
)
def test_a_report_that_the_command_wrote_is_read(project, command, globs):
    project.put({"made": XML, "out/junit.xml": ""})
    checked = project.check(command, junit=globs)
    assert checked.statuses == {"Calc::zero": "passed", "Calc::adds": "failed", "suite::later": "skipped"}
    assert (checked.report.tests[0].file, checked.report.tests[1].message) == ("calc_spec.rb", "wrong sum")


def test_a_report_from_before_is_not_read_whatever_its_date(project):
    project.put({"junit.xml": XML})
    os.utime(project.root / "junit.xml", (2**32, 2**32))
    assert project.check("true").report.runners == ()


@pytest.mark.parametrize(
    ("text", "fault"),
    [
        (XML[:-20], "cut short"),
        ("<testsuites/>", "ran no test"),
        ("<project/>", ""),
        ('<!DOCTYPE a [<!ENTITY b "c">]><a/>', ""),
    ],
)
def test_a_report_that_is_not_whole_is_a_fault_and_other_xml_is_nothing(project, text, fault):
    project.put({"made": text})
    faults = project.check("cp made junit.xml").faults
    assert fault in faults and bool(fault) is bool(faults)


def test_pipes_and_links_that_lead_outside_are_not_read(project):
    (project.home / "outside").write_text(XML)
    assert project.check("mkfifo junit.xml; ln -s ../outside report.xml").report.tests == ()


def test_a_report_that_the_command_names_must_be_written(project):
    assert "wrote none" in project.check("true --log-junit out.xml").faults
