"""Create the table `renewals` in PostgreSQL, and fill it with made-up rows. The password is in DB_PASSWORD.

Customers leave over the price in one week and over support in the next, so each week's model beats the last one.
"""

import argparse
import math
import os
import random
from collections.abc import Iterator
from datetime import date, timedelta

import psycopg

ROWS_A_WEEK = 3_000
TABLE = """
CREATE TABLE renewals (
    customer_id bigint PRIMARY KEY, due date NOT NULL, plan text, monthly_price numeric(6, 2),
    support_tickets integer, logins integer, churned text NOT NULL)
"""


def renewals(start: date, weeks: int) -> Iterator[tuple[object, ...]]:
    chance = random.Random(0)
    for number in range(weeks * ROWS_A_WEEK):
        week = number // ROWS_A_WEEK
        due = start + timedelta(weeks=week, days=chance.randrange(7))
        plan = chance.choice(["basic", "plus", "family"])
        price, tickets, logins = round(chance.uniform(10, 90), 2), chance.randrange(9), chance.randrange(40)
        grievance = (tickets - 4) * 0.8 if week % 2 else (price - 50) / 11
        risk = grievance - (logins - 20) / 20 + (plan == "basic") - 1
        churned = chance.random() < 1 / (1 + math.exp(-risk))
        yield number + 1, due, plan, price, tickets, logins, "yes" if churned else "no"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("database", help="postgresql://USER@HOST/NAME")
    parser.add_argument("--start", type=date.fromisoformat, default=date(2025, 3, 3), help="the first day, a Monday")
    parser.add_argument("--weeks", type=int, default=2)
    arguments = parser.parse_args()
    try:
        with psycopg.connect(arguments.database, password=os.environ.get("DB_PASSWORD")) as connection:
            connection.execute(TABLE)
            with connection.cursor().copy("COPY renewals FROM STDIN") as copy:
                for row in renewals(arguments.start, arguments.weeks):
                    copy.write_row(row)
    except psycopg.Error as error:
        parser.exit(1, f"error: {error}\n")
    print(f"Wrote {arguments.weeks * ROWS_A_WEEK:,} renewals, due from {arguments.start} on.")


if __name__ == "__main__":
    main()
