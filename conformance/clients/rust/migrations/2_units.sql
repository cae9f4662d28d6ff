CREATE TYPE unit AS ENUM ('kg', 'm');
ALTER TABLE parts ADD unit unit;
