import { type Command, InvalidArgumentError, Option } from 'commander';
import { parseDurationMs } from '../lib/units.ts';
import { type HubOptions, kubeconfigOption, siteArgument, withHub } from './hub-shared.ts';
import { examples } from './shared/options.ts';
import { printAs, warn } from './shared/output.ts';

/** The API server issues no shorter token. */
const MIN_TTL_MS = 10 * 60_000;
const MAX_TTL_MS = 30 * 86_400_000;

function ttlArgument(text: string): number {
  const ttlMs = parseDurationMs(text) ?? 0;
  if (ttlMs < MIN_TTL_MS || ttlMs > MAX_TTL_MS)
    throw new InvalidArgumentError('Expected a duration from 10m to 30d.');
  return ttlMs;
}

function serverArgument(text: string): string {
  if (!text.startsWith('https://') || !URL.canParse(text))
    throw new InvalidArgumentError('Expected a URL such as https://hub.example:6443.');
  return text;
}

export function hubEnrollCommand(parent: Command): void {
  parent
    .command('enroll')
    .description("make a site's namespace and rights, and print its bootstrap kubeconfig")
    .argument('<site>', "the site's name, which is also its namespace", siteArgument)
    .addOption(
      new Option('--ttl <duration>', 'how long the site has to use the file')
        .argParser(ttlArgument)
        .default(86_400_000, '24h'),
    )
    .option(
      '--server <url>',
      "the hub's address as the site sees it (default: the kubeconfig's)",
      serverArgument,
    )
    .addOption(kubeconfigOption())
    .addHelpText(
      'after',
      examples(
        'pxelet hub enroll store-0042 > hub.kubeconfig',
        'pxelet hub enroll ship-7 --ttl 7d --server https://hub.example:6443 > hub.kubeconfig',
      ),
    )
    .action((site: string, options: HubOptions & { ttl: number; server?: string }) =>
      withHub(options, async (client) => {
        const { enrollSite, installHub, issueBootstrap } = await import('../hub/enroll.ts');
        const { server = client.server, ttl: ttlMs } = options;
        await installHub(client);
        const { kubeconfig, expiresAt } = await issueBootstrap(client, await enrollSite(client, site), {
          server,
          ttlMs,
        });
        printAs('yaml', kubeconfig);
        warn(`site/${site} enrolled. Run "pxelet setup --hub FILE" there before ${expiresAt}.`);
        if (/^(127\.|localhost$|\[::1\])/.test(new URL(server).hostname))
          warn(`warning: no other host reaches the hub at ${server}: see --server`);
      }),
    );
}
