import java.io.StringReader;
import java.math.BigDecimal;
import java.net.URI;
import java.sql.Connection;
import java.sql.DatabaseMetaData;
import java.sql.DriverManager;
import java.sql.PreparedStatement;
import java.sql.ResultSet;
import java.sql.ResultSetMetaData;
import java.sql.SQLException;
import java.sql.Savepoint;
import java.sql.Statement;
import java.time.OffsetDateTime;
import java.util.ArrayList;
import java.util.List;
import java.util.UUID;
import org.postgresql.PGConnection;

public class Jdbc {
  public static void main(String[] arguments) throws Exception {
    URI url = URI.create(System.getenv("DATABASE_URL"));
    String[] user = url.getUserInfo().split(":");
    String address = "jdbc:postgresql://" + url.getHost() + ":" + url.getPort() + url.getPath();
    try (Connection connection = DriverManager.getConnection(address, user[0], user[1]);
        Statement statement = connection.createStatement()) {
      connection.setAutoCommit(false);
      statement.execute("CREATE TABLE accounts (id bigserial PRIMARY KEY, name varchar(30) NOT NULL UNIQUE,"
          + " balance numeric(10, 2), key uuid, opened timestamptz, tags text[]);"
          + "CREATE TABLE moves (account bigint REFERENCES accounts ON DELETE CASCADE, amount int);"
          + "COMMENT ON COLUMN accounts.name IS 'In full'");
      write(connection);
      Savepoint savepoint = connection.setSavepoint();
      try {
        statement.execute("INSERT INTO moves VALUES (0, 1)");
        throw new AssertionError("a move needs its account");
      } catch (SQLException error) {
        expect("23503", error.getSQLState());
        connection.rollback(savepoint);
      }
      expect(2L, connection.unwrap(PGConnection.class).getCopyAPI()
          .copyIn("COPY moves FROM STDIN (FORMAT csv)", new StringReader("1,5\n2,\n")));
      statement.execute("ALTER TABLE moves ADD note text DEFAULT 'none'");
      connection.commit();

      statement.setFetchSize(4);
      ResultSet rows = statement.executeQuery("SELECT id, name, balance FROM accounts ORDER BY id");
      ResultSetMetaData columns = rows.getMetaData();
      expect(List.of("bigserial", 30, 2, ResultSetMetaData.columnNoNulls),
          List.of(columns.getColumnTypeName(1), columns.getPrecision(2), columns.getScale(3), columns.isNullable(2)));
      expect(10, column(rows, "name").size());
      describe(connection.getMetaData());
      expect(true, connection.isValid(5));
    }
  }

  /** The driver turns to binary values after five uses of a statement. */
  static void write(Connection connection) throws SQLException {
    String sql = "INSERT INTO accounts (name, balance, key, opened, tags) VALUES (?, ?, ?, ?, ?)";
    OffsetDateTime opened = OffsetDateTime.parse("2024-02-29T12:00:00.5Z");
    try (PreparedStatement insert = connection.prepareStatement(sql, Statement.RETURN_GENERATED_KEYS);
        PreparedStatement select = connection.prepareStatement("SELECT * FROM accounts WHERE id = ?")) {
      for (int number = 1; number <= 10; number++) {
        insert.setString(1, "account " + number);
        insert.setBigDecimal(2, new BigDecimal("17.7"));
        insert.setObject(3, new UUID(0, number));
        insert.setObject(4, opened);
        insert.setArray(5, connection.createArrayOf("text", new String[] {"a", "b"}));
        insert.addBatch();
      }
      insert.executeBatch();
      expect("10", column(insert.getGeneratedKeys(), "id").get(9));
      for (int number = 1; number <= 10; number++) {
        select.setLong(1, number);
        ResultSet row = select.executeQuery();
        row.next();
        expect(List.of(new BigDecimal("17.70"), new UUID(0, number), opened, List.of("a", "b")),
            List.of(row.getObject(3), row.getObject(4), row.getObject(5, OffsetDateTime.class),
                List.of((String[]) row.getArray(6).getArray())));
      }
    }
  }

  static void describe(DatabaseMetaData catalog) throws SQLException {
    expect(List.of("accounts", "moves"), column(catalog.getTables(null, "public", "%", new String[] {"TABLE"}), "TABLE_NAME"));
    expect(List.of("In full"), column(catalog.getColumns(null, "public", "accounts", "name"), "REMARKS"));
    expect(List.of("'none'::text"), column(catalog.getColumns(null, "public", "moves", "note"), "COLUMN_DEF"));
    expect(List.of("id"), column(catalog.getPrimaryKeys(null, "public", "accounts"), "COLUMN_NAME"));
    expect(List.of("moves_account_fkey"), column(catalog.getImportedKeys(null, "public", "moves"), "FK_NAME"));
    expect(List.of("name", "id"), column(catalog.getIndexInfo(null, "public", "accounts", true, false), "COLUMN_NAME"));
    expect(true, column(catalog.getTypeInfo(), "TYPE_NAME").contains("jsonb"));
    expect(true, column(catalog.getTablePrivileges(null, "public", "moves"), "PRIVILEGE").contains("SELECT"));
  }

  static List<String> column(ResultSet rows, String name) throws SQLException {
    List<String> values = new ArrayList<>();
    while (rows.next()) {
      values.add(rows.getString(name));
    }
    return values;
  }

  static void expect(Object expected, Object actual) {
    if (!expected.equals(actual)) {
      throw new AssertionError("expected " + expected + ", but got " + actual);
    }
  }
}
