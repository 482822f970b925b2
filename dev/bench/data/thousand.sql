-- A schema of a thousand empty tables.
SELECT format('CREATE TABLE %I (id int PRIMARY KEY, name text NOT NULL, price numeric(10,2), at timestamptz)', 't' || n)
FROM generate_series(1, 1000) n \gexec
