// What an unquoted YAML value means to kubectl. That is YAML 1.1 as Go reads it: no base 60 and no
// dates, but with every integer spelling of the Go language.

export type PlainValue = string | number | bigint | boolean | null;

const WORDS = new Map<string, PlainValue>(
  (
    [
      ['y Y yes Yes YES true True TRUE on On ON', true],
      ['n N no No NO false False FALSE off Off OFF', false],
      [' ~ null Null NULL', null],
      ['.nan .NaN .NAN', NaN],
      ['.inf .Inf .INF +.inf +.Inf +.INF', Infinity],
      ['-.inf -.Inf -.INF', -Infinity],
    ] as const
  ).flatMap(([words, value]) => words.split(' ').map((word) => [word, value] as const)),
);

const INTEGER = /^([-+]?)(0x[\da-f]+|0o?[0-7]+|0b[01]+|0|[1-9]\d*)$/i;
const FLOAT = /^[-+]?(\.\d+|\d+(\.\d*)?)(e[-+]?\d+)?$/i;
const FRACTION = /^\.\d+(_\d+)*(e[-+]?\d+(_\d+)*)?$/i;

/** Integers come back as `bigint`, and floats as `number`. */
export function resolvePlain(text: string): PlainValue {
  const word = WORDS.get(text);
  if (word !== undefined) return word;
  if (!/^[-+\d]/.test(text) && !FRACTION.test(text)) return text;
  const digits = text.replaceAll('_', '');
  const integer = parseInteger(digits.replace(/^0b([-+])/, '$10b'));
  if (integer !== undefined) return integer;
  return FLOAT.test(digits) && Number.isFinite(Number(digits)) ? Number(digits) : text;
}

function parseInteger(text: string): bigint | undefined {
  const [, sign, digits] = INTEGER.exec(text) ?? [];
  if (digits === undefined || !Number.isFinite(Number(digits))) return undefined;
  const value = BigInt(digits.replace(/^0(?=\d)/, '0o')) * (sign === '-' ? -1n : 1n);
  return value === (sign ? BigInt.asIntN(64, value) : BigInt.asUintN(64, value)) ? value : undefined;
}

/** JSON has only text keys. kubectl prints a float key as Go's `%g` prints a 32-bit float. */
export function keyText(key: Exclude<PlainValue, null>): string {
  if (typeof key !== 'number') return String(key);
  const single = Math.fround(key);
  if (Number.isNaN(single)) return '.nan';
  if (!Number.isFinite(single)) return single > 0 ? '.inf' : '-.inf';
  if (Object.is(single, -0)) return '-0';
  let precision = 1;
  while (Math.fround(Number(single.toPrecision(precision))) !== single) precision++;
  const scientific = single.toExponential(precision - 1);
  const exponent = Number(scientific.split('e')[1]);
  if (exponent >= -4 && exponent < 6) return String(Number(scientific));
  return scientific.replace(/(?<=e[-+])\d$/, '0$&');
}
