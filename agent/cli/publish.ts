import { type Command, InvalidArgumentError } from 'commander';
import { LIMITS } from '../api/limits.ts';
import { NoRoom } from '../assets/blobs.ts';
import { BadImage } from '../assets/images/bad-image.ts';
import { parseHttpUrl } from '../assets/url.ts';
import { examples, type Format, outputOption } from './shared/options.ts';
import { printAs, size, warn } from './shared/output.ts';
import { interruption } from './shared/signals.ts';

interface Options {
  to: string;
  url: URL;
  versions: number;
  asIs?: boolean;
  output?: Format;
}

/** One more delta holds the whole file. */
const MAX_VERSIONS = LIMITS.deltasPerFile - 1;

function urlArgument(text: string): URL {
  const url = parseHttpUrl(text);
  if (!url) throw new InvalidArgumentError('Expected an http or https URL.');
  return url;
}

function versionsArgument(text: string): number {
  if (!/^\d+$/.test(text) || Number(text) > MAX_VERSIONS)
    throw new InvalidArgumentError(`Expected a number from 0 to ${MAX_VERSIONS}.`);
  return Number(text);
}

async function run(
  path: string,
  { to, url, versions, asIs = false, output = 'yaml' }: Options,
): Promise<void> {
  const { publish } = await import('../assets/deltas/publish.ts');
  const file = await publish({
    path,
    to,
    versions,
    asIs,
    signal: interruption(`stopped before ${path} was published`),
    onUnpack: (format) =>
      warn(`${path} is compressed (${format}), so its raw disk is published, with another SHA-256`),
    onDelta(from, bytes) {
      const what = from ? `delta from ${from}` : 'compressed copy';
      warn(`${what}: ${bytes === undefined ? 'not worth keeping' : size(bytes)}`);
    },
  }).catch((error: unknown) => {
    if (error instanceof NoRoom) throw new Error(`not enough free space in ${to}`);
    throw error instanceof BadImage ? new Error(`${path} ${error.message}`) : error;
  });
  url.pathname = [url.pathname.replace(/\/$/, ''), ...file.path.split('/').map(encodeURIComponent)].join('/');
  printAs(output, { url: url.href, sha256: file.sha256 });
}

export function publishCommand(parent: Command): void {
  parent
    .command('publish')
    .description("put a file and its deltas into a web server's folder, and print its url and sha256")
    .argument('<file>')
    .requiredOption('--to <folder>', 'the folder, which also holds the earlier versions')
    .requiredOption('--url <url>', 'the URL of that folder', urlArgument)
    .option('--versions <number>', 'how many earlier versions get a delta', versionsArgument, 3)
    .option('--as-is', 'do not unpack a compressed disk image; its deltas then save little')
    .addOption(outputOption())
    .addHelpText(
      'after',
      examples('pxelet publish debian-2027-02.qcow2 --to ./www --url https://images.example/'),
    )
    .action(run);
}
