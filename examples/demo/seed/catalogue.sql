CREATE TYPE availability AS ENUM ('in stock', 'to order', 'withdrawn');

CREATE TABLE categories (
  id integer GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
  name text NOT NULL UNIQUE
);

CREATE TABLE products (
  sku text PRIMARY KEY,
  category_id integer NOT NULL REFERENCES categories,
  name text NOT NULL,
  price numeric(8,2) NOT NULL CHECK (price > 0),
  availability availability NOT NULL DEFAULT 'in stock',
  tags text[]
);

INSERT INTO categories (name) VALUES ('Tea'), ('Equipment');

INSERT INTO products VALUES
  ('TEA-1', 1, 'Sencha, 100 g', 8.50, 'in stock', '{green,loose}'),
  ('TEA-2', 1, 'Assam, 250 g', 11.90, 'in stock', '{black,loose}'),
  ('TEA-3', 1, 'Maté, 500 g', 6.35, 'withdrawn', NULL),
  ('POT-1', 2, 'Cast-iron teapot', 49.00, 'to order', '{}'),
  ('CUP-1', 2, 'Glass cup', 19.99, 'in stock', '{fragile}');
