"""A generated table of loans, and the many ways in which programs write it."""

import csv
import gzip
import io
import zipfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pyreadstat

GRADES = ["low", "mid", "high"]
REGIONS = ["north", "south", "Île de Ré"]
TEXT_KINDS = ["csv", "csv.gz", "zip"]
KINDS = [*TEXT_KINDS, "csv", "csv", "xlsx", "xlsx", "ods", "parquet", "sav", "dta"]


def loans(rng, n_rows, doubtful=False):
    """If `doubtful`, no value shows the decimal mark or the order of dates."""
    table = pd.DataFrame(
        {
            "id": [f"{number:05d}" for number in range(n_rows)],
            "income": rng.integers(1000, 90_000, n_rows).astype(float),
            "debt": rng.integers(1, 10, n_rows)
            + rng.integers(0, 100, n_rows) * (not doubtful) / 100,
            "share": rng.integers(1, 100, n_rows) / 100,
            "opened": pd.to_datetime(
                {
                    "year": rng.integers(2015, 2025, n_rows),
                    "month": rng.integers(1, 13, n_rows),
                    "day": rng.integers(1, 13 if doubtful else 29, n_rows),
                }
            ),
            "waited": pd.to_timedelta(rng.integers(0, 86_400, n_rows), "s"),
            "region": rng.choice(REGIONS, n_rows),
        }
    ).round({"debt": 2})
    score = table["income"] / 30_000 - table["debt"] / 3 + 2 * table["share"]
    score += table["opened"].dt.month / 6 + rng.normal(size=n_rows) / 2
    table["grade"] = np.array(GRADES)[np.digitize(score, [0.8, 2.6])]
    table.loc[1::7, "income"] = np.nan
    return table


@dataclass(frozen=True)
class Way:
    kind: str
    separator: str
    encoding: str
    decimal: str
    grouped: bool
    percent: bool
    dates: str
    gap: str
    top: str
    bottom: str

    @classmethod
    def drawn(cls, chance):
        return cls(
            chance.choice(KINDS),
            chance.choice(",;\t|"),
            chance.choice(["utf-8", "utf-8-sig", "utf-16"]),
            chance.choice(".,"),
            chance.random() < 0.6,
            chance.random() < 0.5,
            chance.choice(["%Y-%m-%d", "%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y", "%m/%d/%y", "%d %b %Y"]),
            chance.choice(["", "NA", "-999"]),
            chance.choice(["", "", "title", "units", "qualtrics", "surveymonkey"]),
            chance.choice(["", "", "note", "total"]),
        )

    @property
    def marks(self):
        """What a user must say of this file, whatever else is guessed."""
        return ["--missing", "income=-999"] * (self.gap == "-999" and self.kind != "sav")

    @property
    def options(self):
        """What settles any doubt about it."""
        if self.kind not in TEXT_KINDS:
            return []
        return [
            "--decimal",
            self.decimal,
            "--dates",
            f"{'month' if self.dates[1] == 'm' else 'day'}-first",
        ]

    def write(self, table, stem):
        path = Path(f"{stem}.{self.kind}")
        if self.gap == "-999":
            table = table.fillna({"income": -999})
        if self.kind == "parquet":
            table.to_parquet(path, row_group_size=16)
        elif self.kind in ("sav", "dta"):
            self._write_labelled(table, path)
        elif self.kind in TEXT_KINDS:
            self._write_text(table, path)
        else:
            self._write_sheet(table, path)
        return str(path)

    def _write_labelled(self, table, path):
        labels = {"grade": dict(enumerate(GRADES, 1))}
        coded = table.assign(
            grade=table["grade"].map({label: code for code, label in labels["grade"].items()}),
            waited=(pd.Timestamp(0) + table["waited"]).dt.time,
            opened=table["opened"].dt.date,
        ).astype({"id": object, "region": object})
        if self.kind == "dta":
            pyreadstat.write_dta(coded, str(path), variable_value_labels=labels)
        else:
            gaps = {"income": [-999]}
            pyreadstat.write_sav(
                coded, str(path), variable_value_labels=labels, missing_ranges=gaps
            )

    def _number(self, value):
        if np.isnan(value):
            return self.gap
        text = f"{value:{',' * self.grouped}.10g}"
        return text.translate(str.maketrans(".,", ",.")) if self.decimal == "," else text

    def _write_text(self, table, path):
        shares = [f"{100 * s:.0f}%" if self.percent else self._number(s) for s in table["share"]]
        texts = table.assign(
            income=table["income"].map(self._number),
            debt=table["debt"].map(self._number),
            share=shares,
            opened=table["opened"].dt.strftime(self.dates),
            waited=(pd.Timestamp(0) + table["waited"]).dt.strftime("%H:%M:%S"),
        )
        text = io.StringIO()
        rows = self._framed(texts, self._number(table["income"].sum()))
        csv.writer(text, delimiter=self.separator).writerows(rows)
        content = text.getvalue().encode(self.encoding)
        if self.kind == "zip":
            with zipfile.ZipFile(path, "w") as zipped:
                zipped.writestr("loans.csv", content)
        else:
            path.write_bytes(gzip.compress(content) if self.kind == "csv.gz" else content)

    def _write_sheet(self, table, path):
        times = (pd.Timestamp(0) + table["waited"]).dt
        cells = table.assign(
            waited=times.time if self.kind == "xlsx" else times.strftime("%H:%M:%S")
        )
        rows = self._framed(cells.astype(object).where(table.notna(), None), table["income"].sum())
        if self.kind == "ods":
            rows = [row + [None] * (table.shape[1] - len(row)) for row in rows]
            pd.DataFrame(rows, dtype=object).to_excel(path, header=False, index=False)
            return
        book = openpyxl.Workbook()
        for row in rows:
            book.active.append(row)
        for cell in book.active["D"] if self.percent else ():
            cell.number_format = "0%"
        book.save(path)

    def _framed(self, table, total):
        names = list(table)
        top = {
            "": [names],
            "title": [["Loans by branch"], [], names],
            "units": [names, ["", "EUR", "years", "", "", "", "", ""]],
            "qualtrics": [
                names,
                [f"What is the {name}?" for name in names],
                [f'{{"ImportId":"QID{place}"}}' for place in range(len(names))],
            ],
            "surveymonkey": [names, ["", *["Open-Ended Response"] * 5, "Response", "Response"]],
        }
        bottom = {
            "": [],
            "note": [[], ["Notes"], ["All values are invented."]],
            "total": [["Total", total, *[""] * 6]],
        }
        return [*top[self.top], *table.to_numpy().tolist(), *bottom[self.bottom]]
