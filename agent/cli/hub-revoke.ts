import type { Command } from 'commander';
import { type HubOptions, kubeconfigOption, siteArgument, withHub } from './hub-shared.ts';
import { examples } from './shared/options.ts';
import { print, warn } from './shared/output.ts';

export function hubRevokeCommand(parent: Command): void {
  parent
    .command('revoke')
    .description('cut a site off and remove its finalizers; the site keeps running')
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
        const released = `${releasedPxes} ${releasedPxes === 1 ? 'PXE' : 'PXEs'} released`;
        print(`site/${site} ${revoked ? 'revoked' : 'is not enrolled'}, ${released}`);
        if (!revoked) warn('warning: if the site has an ordinary kubeconfig, take its rights away yourself');
      }),
    );
}
