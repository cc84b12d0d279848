/** The commands for the hub, and of them hub run, enroll and revoke. */
import { type Command, InvalidArgumentError, Option } from 'commander';
import { checkSiteVars } from '../hub/site-vars.ts';
import type { KubeClient } from '../kube/client.ts';
import { counted } from '../lib/words.ts';
import { hubRolloutCommand } from './hub/rollout.ts';
import { hubRunCommand } from './hub/run-command.ts';
import { hubSitesCommand, hubStatusCommand } from './hub/status.ts';
import {
  type HubOptions,
  kubeconfigOption,
  serverOption,
  siteArgument,
  ttlArgument,
  warnOfLoopback,
  withHub,
} from './shared/hub.ts';
import { examples, varArgument, type Vars } from './shared/options.ts';
import { print, printAs, warn } from './shared/output.ts';

export function hubCommand(parent: Command): void {
  const hub = parent
    .command('hub')
    .description('enrol sites at a hub, and see the fleet')
    .addHelpText('after', examples('pxelet hub enroll store-0042 > hub.kubeconfig', 'pxelet hub status'));
  for (const addTo of [
    hubRunCommand,
    hubEnrollCommand,
    hubRevokeCommand,
    hubStatusCommand,
    hubSitesCommand,
    hubRolloutCommand,
  ])
    addTo(hub);
}

type Labels = Record<string, string>;

interface EnrollOptions extends HubOptions {
  ttl: number;
  server?: string;
  label?: Labels;
  var?: Vars;
  replace?: boolean;
}

/** The API server checks the spelling. */
function labelArgument(text: string, earlier: Labels = {}): Labels {
  const [, key, value = ''] = /^([^=]+)=(.*)$/.exec(text) ?? [];
  if (!key) throw new InvalidArgumentError('Expected KEY=VALUE, such as ring=canary.');
  return { ...earlier, [key]: value };
}

function hubEnrollCommand(parent: Command): void {
  parent
    .command('enroll')
    .description("create a site's namespace and roles, and print its bootstrap kubeconfig")
    .argument('<site>', "the site's name, which is also its namespace", siteArgument)
    .addOption(
      new Option('--ttl <duration>', 'how long the bootstrap kubeconfig is valid')
        .argParser(ttlArgument(30))
        .default(86_400_000, '24h'),
    )
    .addOption(serverOption())
    .option('--label <key=value>', "a label of the site's namespace; may be repeated", labelArgument)
    .option(
      '--var <key=value>',
      'a var of the PXEs that rollouts give the site; may be repeated',
      varArgument,
    )
    .option('--replace', "revoke the site's earlier credentials first, as for a new box")
    .addOption(kubeconfigOption())
    .addHelpText(
      'after',
      examples(
        'pxelet hub enroll store-0042 > hub.kubeconfig',
        'pxelet hub enroll store-0042 --label chain=north --var net=198.51.100 > hub.kubeconfig',
        'pxelet hub enroll ship-7 --ttl 7d --server https://hub.example:6443 > hub.kubeconfig',
      ),
    )
    .action((site: string, options: EnrollOptions) =>
      withHub(options, (client) => enroll(client, site, options)),
    );
}

async function enroll(client: KubeClient, site: string, options: EnrollOptions): Promise<void> {
  const { enrollSite, installHub, issueBootstrap } = await import('../hub/enroll.ts');
  const { enrolledIdentity } = await import('../hub/rbac.ts');
  const { revokeSite } = await import('../hub/revoke.ts');
  const { server = client.server, ttl: ttlMs, replace } = options;
  checkSiteVars(options.var ?? {});
  await installHub(client);
  const wasEnrolled = await enrolledIdentity(client, site);
  if (wasEnrolled && replace) await revokeSite(client, site);
  const identity = await enrollSite(client, site, options.label, options.var);
  const { kubeconfig, expiresAt } = await issueBootstrap(client, identity, { server, ttlMs });
  printAs('yaml', kubeconfig);
  warn(`site/${site} enrolled. Run "pxelet setup --hub FILE" there before ${expiresAt}.`);
  if (!wasEnrolled) warn(`For blank boxes, make a USB stick instead: "pxelet media --site ${site}".`);
  if (wasEnrolled && replace) warn('Its earlier credentials no longer work.');
  else if (wasEnrolled)
    warn('warning: the site was enrolled before, and its old box keeps its access: --replace ends that');
  warnOfLoopback(server);
}

function hubRevokeCommand(parent: Command): void {
  parent
    .command('revoke')
    .description("revoke a site's access to the hub, and remove its finalizers; the site keeps running")
    .argument('<site>', "the site's name", siteArgument)
    .addOption(kubeconfigOption())
    .addHelpText(
      'after',
      examples(
        'pxelet hub revoke store-0042',
        'pxelet hub revoke store-0042 && kubectl delete namespace store-0042',
      ),
    )
    .action((site: string, options: HubOptions) =>
      withHub(options, async (client) => {
        const { revokeSite } = await import('../hub/revoke.ts');
        const { revoked, releasedPxes } = await revokeSite(client, site);
        print(
          `site/${site} ${revoked ? 'revoked' : 'is not enrolled'}, ${counted(releasedPxes, 'PXE')} released`,
        );
        if (!revoked)
          warn('warning: if the site has an ordinary kubeconfig, remove its permissions yourself');
      }),
    );
}
