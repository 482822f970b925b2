-- 300 columns of small values, a tenth of them null.
SELECT format('CREATE TABLE wide AS SELECT i AS id, %s FROM generate_series(1, %s) i',
  string_agg(format('CASE WHEN (i + %1$s) %% 10 > 0 THEN %2$s END AS c%1$s', n, (ARRAY['i % 1000', '''v'' || i % 97', 'i / 8.0::float8'])[1 + n % 3]), ', '), :rows)
FROM generate_series(1, 299) n \gexec
ALTER TABLE wide ADD PRIMARY KEY (id);
VACUUM (FREEZE, ANALYZE);
