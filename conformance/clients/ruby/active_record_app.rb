# frozen_string_literal: true

require 'active_record'
require 'stringio'

def expect(expected, actual)
  raise "expected #{expected.inspect}, but got #{actual.inspect}" unless expected == actual
end

def failure
  yield
  nil
rescue ActiveRecord::StatementInvalid => e
  e.class
end

def schema
  ActiveRecord::SchemaDumper.dump(ActiveRecord::Base.connection, StringIO.new).string
end

class CreateBlog < ActiveRecord::Migration[6.1]
  def change
    enable_extension 'pgcrypto'
    create_table :authors, id: :uuid, comment: 'Who writes' do |t|
      t.string :name, limit: 40, null: false, index: { unique: true }
      t.timestamps
    end
    create_table :posts do |t|
      t.references :author, type: :uuid, foreign_key: { on_delete: :cascade }
      t.string :title
      t.decimal :price, precision: 8, scale: 2, default: 9.99
      t.text :tags, array: true, default: []
      t.jsonb :facts, default: {}, index: { using: :gin }
      t.interval :reading_time
      t.check_constraint 'price > 0', name: 'positive_price'
    end
    add_index :posts, 'lower(title)', where: 'price > 5', name: 'by_title'
  end
end

class ReviseBlog < ActiveRecord::Migration[6.1]
  def up
    rename_column :posts, :title, :heading
    change_column :posts, :heading, :text, null: false
    add_column :posts, :views, :integer, null: false, default: 0
    rename_table :posts, :articles
  end
end

class Author < ActiveRecord::Base
  has_many :articles
end

class Article < ActiveRecord::Base
  attribute :reading_time, :interval
  belongs_to :author
end

ActiveRecord::Base.establish_connection(ENV.fetch('DATABASE_URL'))
migrations = [CreateBlog.new('CreateBlog', 1), ReviseBlog.new('ReviseBlog', 2)]
migrate = -> { ActiveRecord::Migrator.new(:up, migrations, ActiveRecord::SchemaMigration).migrate.size }
expect [2, 0], [migrate.call, migrate.call]

dumped = schema
expect true, dumped.include?('t.index "lower(heading)", name: "by_title", where: "(price > (5)::numeric)"')
eval(dumped)
expect dumped, schema

ann = Author.create!(name: 'Ann')
3.times { |n| ann.articles.create!(heading: "Part #{n}", tags: ['a', n.to_s], facts: { n: n }, reading_time: 90.minutes) }
Author.transaction do
  expect ActiveRecord::RecordNotUnique, (failure { Author.transaction(requires_new: true) { Author.create!(name: 'Ann') } })
  Article.lock.where('facts @> ?', { n: 1 }.to_json).first.increment!(:views)
end
expect ActiveRecord::InvalidForeignKey, (failure { Article.create!(heading: 'Orphan', author_id: SecureRandom.uuid) })
expect({ 'Ann' => 1 }, Author.joins(:articles).group(:name).sum(:views))
expect [90.minutes, %w[a 2]], Article.order(:id).pluck(:reading_time, :tags).last

# Fixtures are loaded in any order.
Article.connection.disable_referential_integrity { Article.create!(heading: 'Early', author_id: SecureRandom.uuid) }
Article.connection.reset_pk_sequence!('articles')
ann.delete
expect ['Early'], Article.pluck(:heading)
