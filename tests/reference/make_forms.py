"""Writes tests/fixtures/forms: one invented dataset in each form that people keep.

Needs pandas, pyarrow and openpyxl. The votes are random and say nothing about the texts.
"""

import json
import random
from pathlib import Path
from typing import Any

import pandas as pd  # type: ignore

FIXTURES = Path(__file__).parent.parent / "fixtures" / "forms"
TEXTS = [
    ("es", '"Hola", dijo ella; y se fue'),
    ("es", "Primera línea\nsegunda línea"),
    ("es", "¿Café? ☕👩‍💻 | sí,\tcon leche"),
    ("es", "['no', 'es', 'una lista']"),
    ("en", "  NaN  "),
    ("en", "It's 007, {{ x }} \\n <|im_end|>"),
    ("en", "None"),
    ("en", '{"just": "text"}'),
]
TRAITS = {
    "gender_annotators": ["F", "M"],
    "age_annotators": ["18-22", "23-45", "46+"],
    "ethnicities_annotators": ["Asian", "Multiracial"],
    "study_levels_annotators": ["Bachelor's degree", "Master\u2019s degree"],
    "countries_annotators": ["Korea, Republic of", "Perú"],
}
LABELS = ["labels_task1_1", "labels_task1_2", "labels_task1_3"]
PERSONAL = ["annotators", *TRAITS, *LABELS]


def record(rng: random.Random, number: int, language: str, text: str) -> dict[str, Any]:
    """One item in the layout of 2025. Every third has a smaller panel."""
    panel = range(4 if number % 3 == 0 else 6)
    yes = [rng.random() < (0.9 if number % 2 else 0.3) for _ in panel]
    categories = ["OBJECTIFICATION", "SEXUAL-VIOLENCE", "STEREOTYPING-DOMINANCE"]
    return {
        "id_EXIST": str(number),
        "lang": language,
        "tweet": text,
        "annotators": [f"Annotator_{seat + number}" for seat in panel],
        **{name: [rng.choice(values) for _ in panel] for name, values in TRAITS.items()},
        LABELS[0]: ["YES" if vote else "NO" for vote in yes],
        LABELS[1]: [rng.choice(["DIRECT", "REPORTED"]) if vote else "-" for vote in yes],
        LABELS[2]: [rng.sample(categories, rng.randint(1, 2)) if v else ["-"] for v in yes],
        "split": f"SAMPLE_{language.upper()}",
    }


def main() -> None:
    """Writes every form."""
    rng = random.Random(0)
    records = [record(rng, number, *text) for number, text in enumerate(TEXTS, 101)]
    entries = (f'"{item["id_EXIST"]}": {json.dumps(item)}' for item in records)
    (FIXTURES / "official.json").write_text("{\n" + ",\n".join(entries) + "\n}\n")

    table = pd.DataFrame(records).astype({"id_EXIST": int})
    table.to_csv(FIXTURES / "pandas.csv")
    table.to_json(FIXTURES / "records.jsonl", orient="records", lines=True, force_ascii=False)
    table.to_json(FIXTURES / "columns.json")
    table.to_parquet(FIXTURES / "lists.parquet")
    # Lists come back from Parquet as arrays, which print without commas.
    pd.read_parquet(FIXTURES / "lists.parquet").to_csv(FIXTURES / "numpy.csv", index=False)
    with pd.ExcelWriter(FIXTURES / "titled.xlsx") as book:
        pd.DataFrame({"About": ["Invented posts"]}).to_excel(book, sheet_name="Notes", index=False)
        table.to_excel(book, sheet_name="Posts", index=False, startrow=2, startcol=1)
        book.sheets["Posts"]["A1"] = "Annotation round 1"

    long = table.explode(PERSONAL)
    long.to_csv(FIXTURES / "row-per-annotator.tsv", sep="\t", index=False)

    # In 2023's names, `labels_task1_2` is the second annotator's answer to the first subtask.
    wide = table.drop(columns=PERSONAL)
    for name in PERSONAL:
        seats = pd.DataFrame([dict(enumerate(values, 1)) for values in table[name]])
        wide = wide.join(seats.add_prefix(name.replace("task1_", "task") + "_"))
    wide.to_csv(FIXTURES / "column-per-annotator.csv", sep=";", index=False)


if __name__ == "__main__":
    main()
