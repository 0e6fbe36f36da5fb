from cbidr_sql.importing.review import review


def test_identifiers_and_giveaways_are_pointed_out(put, run):
    put(*(f"{n}.png" for n in range(120)))
    lines = [
        f"{n}.png,K{n},{1000 + n},{20 + n * 7 % 31},{'FM'[n // 2 % 2]},{n % 2 * 50 + n % 7},type {n % 6},,{n % 2}"
        for n in range(120)
    ]
    clinical = ["code", "number", "age", "sex", "score", "histology", "blank", "sick"]
    loaded = run("\n".join([",".join(["file", *clinical]), *lines]), clinical=clinical, label="sick")
    warnings = {warning.split()[0]: warning for warning in review(loaded.target, loaded.roles)}
    assert warnings.keys() == {"code", "number", "score", "histology", "blank", "sick"}
    assert "identifier" in warnings["code"]
    assert "identifier" in warnings["number"]
    assert "100% of cases, against 50%" in warnings["histology"]


def test_one_patient_for_all_rows_is_pointed_out(put, run):
    put("a.png", "b.png")
    loaded = run("file,who\na,Anonymous\nb,anonymous\n", patient="who")
    (warning,) = review(loaded.target, loaded.roles)
    assert "one patient's" in warning
