import { CsvError, parse, type Options } from 'csv-parse/sync';
import { isMacHeader } from './columns.ts';
import { decodeText } from '../../lib/input/text.ts';

const SEPARATORS = [',', ';', '\t', '|'];
const MAX_ROWS = 20_000;
const MAX_COLUMNS = 500;
const HEADER_WITHIN_LINES = 100;
const SOME_MAC = /\b[\da-f]{2}([-:][\da-f]{2}){5}\b/i;
/** In a MAC column: any spelling, or what a spreadsheet has left of one. */
const MAC_LIKE = /^[\da-f\s.,;'+-]{8,}$/i;

export interface Row {
  line: number;
  cells: string[];
}

/** The header of a machine list and the rows below it that hold something, however it was saved. */
export function readTable(bytes: Uint8Array, file: string, encoding?: string): { header: Row; rows: Row[] } {
  refuseWorkbook(bytes, file);
  const decoded = decodeText(bytes, file, encoding);
  // Excel's way to name the separator. The line stays, empty, so that the others keep their numbers.
  const [directive = '', named] = /^"?sep=(.)"?[,;\t]*$/imy.exec(decoded) ?? [];
  const text = decoded.slice(directive.length);
  checkShape(text, file);

  const top = text.split('\n', HEADER_WITHIN_LINES).join('\n');
  const [best] = (named ? [named] : SEPARATORS)
    .flatMap((separator) => headersIn(top, separator).map((header) => ({ separator, header })))
    .sort((a, b) => widthOf(b.header) - widthOf(a.header) || b.header.line - a.header.line);
  if (!best) throw new Error(`${file}: no header names a MAC column: start with a line such as "name,mac"`);

  const { separator, header } = best;
  const rows: Row[] = [];
  const brokenLine = readRows(text, separator, rows);
  if (brokenLine) throw new Error(`${file}:${brokenLine}: a quote is opened and never closed`);
  // Lists that were joined repeat their header.
  return {
    header,
    rows: rows.filter((row) => row.line > header.line && row.cells.join() !== header.cells.join()),
  };
}

/** A title may mention MACs too, but it is narrower than the header, or above it. */
function headersIn(text: string, separator: string): Row[] {
  const rows: Row[] = [];
  readRows(text, separator, rows);
  const headers: Row[] = [];
  for (const row of rows) {
    const above = headers.at(-1);
    if (isMachine(row, above) || row.cells.join() === above?.cells.join()) break;
    if (row.cells.some(isMacHeader)) headers.push(row);
  }
  return headers;
}

/** Digits that are alone on their line, or below a title, may be a date or an order number. */
function isMachine(row: Row, header: Row | undefined): boolean {
  if (SOME_MAC.test(row.cells.join())) return true;
  if (!header) return false;
  const isTable = widthOf(header) > 1 && widthOf(row) > 1;
  return row.cells.some(
    (cell, at) =>
      isMacHeader(header.cells[at] ?? '') && MAC_LIKE.test(cell) && (isTable || /[a-f]/i.test(cell)),
  );
}

function widthOf({ cells }: Row): number {
  return cells.filter(Boolean).length;
}

/** Adds the rows that are not empty. Returns the line of a row that cannot be read, if there is one. */
function readRows(text: string, delimiter: string, rows: Row[]): number | undefined {
  let line = 1;
  const options: Options = {
    delimiter,
    record_delimiter: '\n',
    relax_column_count: true,
    relax_quotes: true,
    on_record(record: string[], { lines }) {
      const cells = record.map(clean);
      if (cells.some(Boolean)) rows.push({ line, cells });
      line = lines + 1;
      return null;
    },
    ltrim: delimiter.trim() !== '',
  };
  try {
    parse(text, options);
    return undefined;
  } catch (error) {
    if (error instanceof CsvError) return line;
    throw error;
  }
}

/** Drops invisible characters that come with pasting, and the `="…"` that keeps a spreadsheet off a cell. */
function clean(cell: string): string {
  return cell
    .replace(/[\u200B\u200E\u200F\u202A-\u202E\u2060\uFEFF]/g, '')
    .trim()
    .replace(/^=?"([^"]*)"$/, '$1');
}

function checkShape(text: string, file: string): void {
  const lines = text.split('\n', MAX_ROWS + 1);
  if (lines.length > MAX_ROWS) throw new Error(`${file}: more than the limit of ${MAX_ROWS} lines: split it`);
  const wide = lines.findIndex((line) =>
    SEPARATORS.some((one) => line.split(one, MAX_COLUMNS + 1).length > MAX_COLUMNS),
  );
  if (wide !== -1) throw new Error(`${file}:${wide + 1}: more than the limit of ${MAX_COLUMNS} columns`);
}

function refuseWorkbook(bytes: Uint8Array, file: string): void {
  // The first bytes of a ZIP archive (.xlsx, .ods) and of a compound file (.xls).
  if (['504b0304', 'd0cf11e0'].includes(Buffer.from(bytes.subarray(0, 4)).toString('hex'))) {
    throw new Error(`${file}: this is a spreadsheet's own format: save it as CSV`);
  }
}
